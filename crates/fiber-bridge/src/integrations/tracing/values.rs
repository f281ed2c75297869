//! Copies of a span's values, which can be shown to a subscriber as another thread.
//!
//! The originals need not be `Sync`, and their `Debug` may use thread-locals.

#![forbid(unsafe_code)]

use std::error::Error;
use std::fmt;

use tracing::field::{self, Field, Value, ValueSet, Visit};
use tracing::span::Attributes;

/// One entry for each of a span's fields.
pub(super) struct Values(Vec<Option<Box<dyn Value + Send>>>);

impl Values {
    pub(super) fn of(span: &Attributes<'_>) -> Values {
        let mut values = Values(span.fields().iter().map(|_| None).collect());
        span.record(&mut values);
        values
    }

    pub(super) fn with<R>(
        &self,
        fields: &field::FieldSet,
        f: impl FnOnce(&ValueSet<'_>) -> R,
    ) -> R {
        let borrowed: Vec<_> =
            self.0.iter().map(|value| Some(value.as_deref()? as &dyn Value)).collect();
        f(&fields.value_set_all(&borrowed))
    }

    fn set(&mut self, field: &Field, value: impl Value + Send + 'static) {
        self.0[field.index()] = Some(Box::new(value));
    }
}

macro_rules! copy {
    ($($method:ident: $type:ty),*) => {
        $(fn $method(&mut self, field: &Field, value: $type) {
            self.set(field, value);
        })*
    };
}

impl Visit for Values {
    copy!(record_bool: bool, record_f64: f64, record_i64: i64, record_u64: u64);
    copy!(record_i128: i128, record_u128: u128);

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, Box::<str>::from(value));
    }

    fn record_bytes(&mut self, field: &Field, value: &[u8]) {
        self.set(field, Box::<[u8]>::from(value));
    }

    fn record_error(&mut self, field: &Field, value: &(dyn Error + 'static)) {
        self.set(field, Box::new(Message::of(value)) as Box<dyn Error + Send>);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, field::display(format!("{value:?}")));
    }
}

/// The text of an error and of its sources.
#[derive(Debug)]
struct Message(String, Option<Box<Message>>);

impl Message {
    fn of(error: &dyn Error) -> Message {
        Message(error.to_string(), error.source().map(|source| Box::new(Message::of(source))))
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for Message {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.1.as_deref()?)
    }
}
