//! Both builders refuse a setting that is zero, and name it.

use std::io::{self, ErrorKind};

/// Takes each setting's name and whether it is zero, and refuses the first that is.
pub(crate) fn refuse_zero<const N: usize>(settings: [(&str, bool); N]) -> io::Result<()> {
    let Some((name, _)) = settings.iter().find(|(_, is_zero)| *is_zero) else { return Ok(()) };
    Err(io::Error::new(ErrorKind::InvalidInput, format!("{name} must be more than zero")))
}
