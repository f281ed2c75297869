//! Reads an attribute back from a pthread object. glibc has no call for that, and moves the fields
//! between versions, so the place is found by making one object with the attribute and one without.

use std::mem;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub(super) struct Attribute {
    word: usize,
    mask: u32,
    when_set: u32,
}

impl Attribute {
    /// `make` initializes an object, with the attribute or not.
    ///
    /// # Safety
    ///
    /// `T` must be one of libc's opaque arrays of bytes, and as aligned as a `u32`.
    pub(super) unsafe fn find<T>(make: impl Fn(*mut T, bool)) -> Attribute {
        let [without, with] = [false, true].map(|is_set| {
            // SAFETY: passed on to the caller.
            let mut object: T = unsafe { mem::zeroed() };
            make(&mut object, is_set);
            object
        });
        // SAFETY: passed on to the caller, and each index is inside the object.
        let read =
            |object: &T, word| unsafe { std::ptr::from_ref(object).cast::<u32>().add(word).read() };
        let mut words = (0..size_of::<T>() / 4).map(|word| {
            let mask = read(&without, word) ^ read(&with, word);
            Attribute { word, mask, when_set: read(&with, word) & mask }
        });
        // One that leaves no trace seems to be set everywhere.
        words.find(|it| it.mask != 0).unwrap_or(Attribute { word: 0, mask: 0, when_set: 0 })
    }

    /// # Safety
    ///
    /// It must be an object of the type that this was found in.
    pub(super) unsafe fn is_set_in<T>(&self, object: *mut T) -> bool {
        // SAFETY: passed on to the caller.
        let word = unsafe { AtomicU32::from_ptr(object.cast::<u32>().add(self.word)) };
        word.load(Relaxed) & self.mask == self.when_set
    }
}

/// An [`Attribute`] that is found when it is first used. `$set` gives the attributes one value, and
/// `$init` makes the object from them and from any further arguments.
macro_rules! attribute {
    ($new:path, $set:path, $value:expr, $init:path $(, $argument:expr)*) => {
        // SAFETY: each call gets an object of its own type, and none of them holds a resource.
        std::sync::LazyLock::new(|| unsafe {
            super::attribute::Attribute::find(|object, is_set| {
                let mut attributes = std::mem::zeroed();
                $new(&mut attributes);
                if is_set {
                    $set(&mut attributes, $value);
                }
                $init(object, &attributes $(, $argument)*);
            })
        })
    };
}
pub(super) use attribute;
