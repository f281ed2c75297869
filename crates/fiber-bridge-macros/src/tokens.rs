//! Reading and making tokens.

use proc_macro::{Delimiter, Group, Literal, Span, TokenStream, TokenTree};

pub(crate) struct Error(pub(crate) Span, pub(crate) &'static str);

impl Error {
    /// The item is kept, so that its absence causes no further errors.
    pub(crate) fn beside(self, item: TokenStream) -> TokenStream {
        let message = TokenTree::from(Literal::string(self.1)).into();
        let error = join([code("::core::compile_error!"), group(Delimiter::Brace, message)]);
        let located = error.into_iter().map(|mut token| {
            token.set_span(self.0);
            token
        });
        located.chain(item).collect()
    }
}

pub(crate) fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident.to_string() == word)
}

pub(crate) fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

pub(crate) fn code(text: &str) -> TokenStream {
    text.parse().expect("it is valid Rust")
}

pub(crate) fn group(delimiter: Delimiter, inside: TokenStream) -> TokenStream {
    TokenTree::from(Group::new(delimiter, inside)).into()
}

pub(crate) fn join<const N: usize>(parts: [TokenStream; N]) -> TokenStream {
    parts.into_iter().collect()
}
