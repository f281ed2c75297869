//! The buffers of a call, and what is left of them after a partial transfer.

use std::borrow::Cow;
use std::{mem, slice};

use libc::{c_void, iovec, msghdr};

pub(super) fn single(buffer: *const c_void, length: usize) -> [iovec; 1] {
    [iovec { iov_base: buffer.cast_mut(), iov_len: length }]
}

/// The caller's list, unless the kernel would refuse it unread.
///
/// # Safety
///
/// `list` must be null, or point to `count` entries.
pub(super) unsafe fn borrow<'a>(list: *const iovec, count: usize) -> Option<&'a [iovec]> {
    match count {
        0 => Some(&[]),
        _ if list.is_null() || count > libc::UIO_MAXIOV as usize => None,
        // SAFETY: passed on to the caller.
        _ => Some(unsafe { slice::from_raw_parts(list, count) }),
    }
}

pub(super) fn total(buffers: &[iovec]) -> usize {
    buffers.iter().fold(0, |total, buffer| total.saturating_add(buffer.iov_len))
}

/// Up to `limit` bytes of what comes after the first `done`.
pub(super) fn window(buffers: &[iovec], mut done: usize, mut limit: usize) -> Cow<'_, [iovec]> {
    if done == 0 && total(buffers) <= limit {
        return Cow::Borrowed(buffers);
    }
    let cut = |buffer: &iovec| {
        let skipped = done.min(buffer.iov_len);
        let iov_len = limit.min(buffer.iov_len - skipped);
        (done, limit) = (done - skipped, limit - iov_len);
        iovec { iov_base: buffer.iov_base.wrapping_byte_add(skipped), iov_len }
    };
    buffers.iter().map(cut).filter(|buffer| buffer.iov_len > 0).collect()
}

/// `message` with other buffers.
pub(super) fn with_buffers(message: &msghdr, buffers: &[iovec]) -> msghdr {
    let mut message = *message;
    (message.msg_iov, message.msg_iovlen) = (buffers.as_ptr().cast_mut(), buffers.len());
    message
}

/// A message with no address and no control data.
pub(super) fn message(buffers: &[iovec]) -> msghdr {
    // SAFETY: all zeros are a valid, empty `msghdr`.
    with_buffers(&unsafe { mem::zeroed() }, buffers)
}

/// A copy of the caller's message, and its buffers, unless the kernel would refuse it unread.
///
/// # Safety
///
/// `message` must be null or valid, and so must its list of buffers.
pub(super) unsafe fn of_message<'a>(message: *const msghdr) -> Option<(msghdr, &'a [iovec])> {
    // SAFETY: passed on to the caller.
    unsafe {
        let message = *message.as_ref()?;
        Some((message, borrow(message.msg_iov, message.msg_iovlen)?))
    }
}
