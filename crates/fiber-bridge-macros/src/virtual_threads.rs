//! The `virtual_threads` attribute of `fiber-bridge-hook`.
//!
//! Another attribute may start a runtime around the function's body, whose threads are the ones that
//! matter. So this one first moves itself behind all others, and then encloses what they have made.

use proc_macro::{Delimiter, Group, Span, TokenStream, TokenTree};

use crate::tokens::{Error, code, group, is_mark, is_word, join};

/// The setting by which it knows that it has moved.
const LAST: &str = "__last";

pub(crate) fn expand(settings: TokenStream, item: TokenStream) -> Result<TokenStream, Error> {
    let tokens: Vec<_> = item.into_iter().collect();
    let attributes = 2 * tokens.chunks(2).take_while(|pair| is_mark(&pair[0], '#')).count();
    let stream = |tokens: &[TokenTree]| tokens.iter().cloned().collect::<TokenStream>();
    match settings.into_iter().next() {
        Some(setting) if is_word(&setting, LAST) => {}
        Some(setting) => return Err(Error(setting.span(), "this attribute has no settings")),
        None if attributes == 0 => {}
        None => {
            let again = code(&format!("#[::fiber_bridge_hook::virtual_threads({LAST})]"));
            return Ok(join([stream(&tokens[..attributes]), again, stream(&tokens[attributes..])]));
        }
    }

    let no_function = || Error(Span::call_site(), "this attribute is for a function with a body");
    let keyword = tokens.iter().position(|token| is_word(token, "fn")).ok_or_else(no_function)?;
    let [signature @ .., TokenTree::Group(body)] = &tokens[..] else { return Err(no_function()) };
    if let Some(word) = tokens[..keyword].iter().find(|token| is_word(token, "async")) {
        let advice =
            "an async function needs an attribute that runs it too, such as #[tokio::main]";
        return Err(Error(word.span(), advice));
    }
    let guard = code("let _virtual_threads = ::fiber_bridge_hook::virtual_threads::__enter();");
    let inside = in_fiber_too(body.stream());
    let mut block = Group::new(Delimiter::Brace, join([guard, group(Delimiter::Brace, inside)]));
    block.set_span(body.span());
    Ok(join([stream(signature), TokenTree::from(block).into()]))
}

/// If our own `main` or `test` has made the body, the user's code is the last argument of its last
/// call, and runs in a fiber. That has a setting of its own.
fn in_fiber_too(body: TokenStream) -> TokenStream {
    let mut tokens: Vec<_> = body.into_iter().collect();
    if let [.., module, _, _, _, TokenTree::Group(arguments)] = &mut tokens[..]
        && is_word(module, "__entry")
    {
        let mut others: Vec<_> = arguments.stream().into_iter().collect();
        let comma = others.iter().rposition(|token| is_mark(token, ','));
        let user = others.split_off(comma.map_or(0, |comma| comma + 1)).into_iter().collect();
        let enable = code("|| ::fiber_bridge_hook::virtual_threads::enable");
        let all = join([others.into_iter().collect(), enable, group(Delimiter::Parenthesis, user)]);
        *arguments = Group::new(Delimiter::Parenthesis, all);
    }
    tokens.into_iter().collect()
}
