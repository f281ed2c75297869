//! The `main` and `test` attributes of `fiber-bridge`. Use them through its `macros` feature, and
//! `virtual_threads` through `fiber-bridge-hook`.
//!
//! Each of the first two puts the function, unchanged, inside a plain one of the same name, which
//! hands it to `fiber_bridge::__entry`. Only the signature is read, so no parser is needed, and the
//! compiler's messages point into the user's own code.

#![forbid(unsafe_code)]

mod tokens;
mod virtual_threads;

use proc_macro::{Delimiter, Ident, Span, TokenStream, TokenTree};

use self::tokens::{Error, code, group, is_mark, is_word, join};

const STANDARD_TEST: &str = "#[::core::prelude::v1::test]";

// They are documented where they are exported.
#[proc_macro_attribute]
pub fn main(settings: TokenStream, function: TokenStream) -> TokenStream {
    expand(Entry::Main, settings, function.clone()).unwrap_or_else(|error| error.beside(function))
}

#[proc_macro_attribute]
pub fn test(settings: TokenStream, function: TokenStream) -> TokenStream {
    expand(Entry::Test, settings, function.clone()).unwrap_or_else(|error| error.beside(function))
}

#[proc_macro_attribute]
pub fn virtual_threads(settings: TokenStream, function: TokenStream) -> TokenStream {
    virtual_threads::expand(settings, function.clone())
        .unwrap_or_else(|error| error.beside(function))
}

#[derive(Clone, Copy, PartialEq)]
enum Entry {
    Main,
    Test,
}

struct Function {
    /// The attributes and the visibility.
    head: TokenStream,
    is_async: bool,
    name: Ident,
    /// The arrow and the type, or nothing.
    output: TokenStream,
    returns_unit: bool,
    /// All that comes after the head.
    definition: TokenStream,
}

impl Function {
    fn parse(item: TokenStream) -> Result<Function, Error> {
        let tokens: Vec<_> = item.into_iter().collect();
        let is_unit = |token: &TokenTree| {
            matches!(token, TokenTree::Group(group)
                if group.delimiter() == Delimiter::Parenthesis && group.stream().is_empty())
        };
        let no_function = || Error(Span::call_site(), "this attribute is for a function");
        let keyword =
            tokens.iter().position(|token| is_word(token, "fn")).ok_or_else(no_function)?;
        let [TokenTree::Ident(name), arguments, output @ .., _body] = &tokens[keyword + 1..] else {
            return Err(no_function());
        };
        if !is_unit(arguments) {
            return Err(Error(arguments.span(), "this function can have no arguments or generics"));
        }
        let is_async = tokens[..keyword].last().is_some_and(|token| is_word(token, "async"));
        let (head, definition) = tokens.split_at(keyword - usize::from(is_async));
        Ok(Function {
            head: head.iter().cloned().collect(),
            is_async,
            name: name.clone(),
            output: output.iter().cloned().collect(),
            returns_unit: output.is_empty() || matches!(output, [_, _, unit] if is_unit(unit)),
            definition: definition.iter().cloned().collect(),
        })
    }
}

/// Turns each `name = value` into the call `.name(value)`, and each bare `name` into `.name()`.
fn builder_calls(settings: TokenStream) -> Result<TokenStream, Error> {
    let tokens: Vec<_> = settings.into_iter().collect();
    let call = |setting: &[TokenTree]| {
        let (name, value) = match setting {
            [] => return Ok(TokenStream::new()),
            [name @ TokenTree::Ident(_)] => (name, &[][..]),
            [name @ TokenTree::Ident(_), mark, value @ ..] if is_mark(mark, '=') => (name, value),
            [first, ..] => {
                return Err(Error(first.span(), "expected a setting such as `workers = 2`"));
            }
        };
        let value = group(Delimiter::Parenthesis, value.iter().cloned().collect());
        Ok(join([code("."), name.clone().into(), value]))
    };
    tokens.split(|token| is_mark(token, ',')).map(call).collect()
}

fn expand(entry: Entry, settings: TokenStream, item: TokenStream) -> Result<TokenStream, Error> {
    let function = Function::parse(item.clone());
    // Importing the module `fiber_bridge::test` imports this attribute too. That must not change what
    // the tests beside the import mean once some crate turns the feature on.
    let is_bare = Span::call_site().source_text().is_some_and(|text| text == "#[test]");
    if is_bare && !function.as_ref().is_ok_and(|function| function.is_async) {
        return Ok(join([code(STANDARD_TEST), item]));
    }
    let function = function?;
    let call = |path, arguments| join([code(path), group(Delimiter::Parenthesis, arguments)]);
    let name = TokenStream::from(TokenTree::from(function.name.clone()));

    let is_main = function.name.to_string() == "main";
    let (mut body, mut output) = (name.clone(), function.output);
    if function.is_async {
        body = call("|| ::fiber_bridge::fiber::block_on", join([body, code("()")]));
    }
    // An error that is reported inside the fiber need not be `Send`.
    if !function.returns_unit && (entry == Entry::Test || is_main) {
        body = call("::fiber_bridge::__entry::reporting", body);
        output = code("-> ::std::process::ExitCode");
    }
    let (attribute, run, builder) = match entry {
        Entry::Main if is_main => {
            ("", "::fiber_bridge::__entry::main", "::fiber_bridge::Runtime::builder()")
        }
        Entry::Main => ("", "::fiber_bridge::__entry::other", "::fiber_bridge::Runtime::builder()"),
        Entry::Test => (
            STANDARD_TEST,
            "::fiber_bridge::__entry::test",
            "::fiber_bridge::Runtime::builder().name(\"test\")",
        ),
    };
    let run = call(run, join([code(builder), builder_calls(settings)?, code(","), body]));
    let block = group(Delimiter::Brace, join([function.definition, run]));
    Ok(join([code(attribute), function.head, code("fn"), name, code("()"), output, block]))
}
