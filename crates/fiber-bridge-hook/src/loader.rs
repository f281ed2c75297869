//! What the hooks need to know of the dynamic loader: where a call goes, and who holds its lock.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::{iter, mem, ptr};

const RTLD_DL_SYMENT: c_int = 1;
const RTLD_DL_LINKMAP: c_int = 2;

/// The public start of the loader's record of an object.
#[repr(C)]
struct LinkMap {
    _base: usize,
    path: *const c_char,
    _dynamic: usize,
    next: *const LinkMap,
}

/// The function that the process's calls of `name` reach, or null.
///
/// An executable that is not position-independent has a stub for each function whose address it
/// takes. `dlsym` returns that, so the objects after the executable are then asked in turn.
pub(crate) fn definition_of(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string. The loader never frees the records of the objects that the
    // program was started with, and one of those has the function.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        let symbol = detail::<libc::Elf64_Sym>(found, RTLD_DL_SYMENT).as_ref();
        if symbol.is_none_or(|symbol| symbol.st_shndx != 0) {
            return found;
        }
        let executable = detail::<LinkMap>(found, RTLD_DL_LINKMAP).as_ref();
        let objects = iter::successors(executable, |object| object.next.as_ref());
        // Neither the executable nor the kernel's own object has a path.
        let mut libraries = objects.filter(|it| CStr::from_ptr(it.path).to_bytes().contains(&b'/'));
        let defined_in = |library: &LinkMap| {
            let handle = libc::dlopen(library.path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let found = (!handle.is_null()).then(|| libc::dlsym(handle, name.as_ptr()))?;
            libc::dlclose(handle);
            ptr::eq(detail(found, RTLD_DL_LINKMAP), library).then_some(found)
        };
        libraries.find_map(defined_in).unwrap_or(found)
    }
}

/// The symbol or the object at an address, or null.
fn detail<T>(address: *const c_void, which: c_int) -> *const T {
    let mut detail = ptr::null_mut();
    // SAFETY: the call takes any address, and writes only these two locals.
    unsafe { libc::dladdr1(address, &mut mem::zeroed(), &mut detail, which) };
    detail.cast()
}

/// The lock that is held while a library is loaded and its constructors run.
///
/// Each Rust thread takes it as it starts, so its holder must not depend on the runtime's threads.
pub(crate) struct LoadLock(Option<&'static AtomicI32>);

impl LoadLock {
    /// glibc does not export it. It lies just before the one that `dl_iterate_phdr` holds, among the
    /// loader's variables, and both are recursive mutexes.
    #[inline]
    pub(crate) fn get() -> &'static LoadLock {
        /// Where a mutex has its owner and its kind, in words.
        const OWNER: usize = 2;
        const KIND: usize = 4;
        const WORDS: usize = size_of::<libc::pthread_mutex_t>() / size_of::<i32>();

        unsafe extern "C" fn search(
            _: *mut libc::dl_phdr_info,
            _: usize,
            found: *mut c_void,
        ) -> c_int {
            // SAFETY: the pointer is the one from below.
            let (words, owner) =
                unsafe { &mut *found.cast::<(&[AtomicI32], Option<&AtomicI32>)>() };
            let is_recursive =
                |word: &AtomicI32| word.load(Relaxed) == libc::PTHREAD_MUTEX_RECURSIVE;
            let is_it = |pair: &&[AtomicI32]| {
                pair[WORDS + OWNER].load(Relaxed) == own_id()
                    && is_recursive(&pair[KIND])
                    && is_recursive(&pair[WORDS + KIND])
            };
            *owner = words.windows(2 * WORDS).step_by(2).find(is_it).map(|pair| &pair[OWNER]);
            1
        }

        // SAFETY: the variables are as large as their symbol says, and last for ever.
        static LOCK: LazyLock<LoadLock> = LazyLock::new(|| unsafe {
            let variables = libc::dlsym(libc::RTLD_DEFAULT, c"_rtld_global".as_ptr());
            let symbol = detail::<libc::Elf64_Sym>(variables, RTLD_DL_SYMENT).as_ref();
            let Some(length) = symbol.map(|it| it.st_size as usize / size_of::<i32>()) else {
                return LoadLock(None);
            };
            let mut found: (&[AtomicI32], _) =
                (std::slice::from_raw_parts(variables.cast(), length), None);
            libc::dl_iterate_phdr(Some(search), (&raw mut found).cast());
            LoadLock(found.1)
        });
        &LOCK
    }

    pub(crate) fn is_held(&self) -> bool {
        self.0.is_some_and(|owner| owner.load(Relaxed) != 0)
    }

    #[inline]
    pub(crate) fn is_held_by(&self, id: libc::pid_t) -> bool {
        self.0.is_some_and(|owner| owner.load(Relaxed) == id)
    }
}

/// The id by which glibc's locks know the caller.
pub(crate) fn own_id() -> libc::pid_t {
    // SAFETY: the thread is the caller.
    unsafe { id_of(libc::pthread_self()) }.unwrap_or(-1)
}

/// A thread's id, unless it has exited. glibc tells it only as part of the name of its CPU clock.
///
/// # Safety
///
/// The thread must not have been joined.
pub(crate) unsafe fn id_of(thread: libc::pthread_t) -> Option<libc::pid_t> {
    let mut clock = 0;
    // SAFETY: passed on to the caller, and `clock` is valid for writing.
    (unsafe { libc::pthread_getcpuclockid(thread, &mut clock) } == 0).then_some(!(clock >> 3))
}

/// Whether a loaded object wants threads to have executable stacks, as GCC's nested functions do.
pub(crate) fn needs_executable_stacks() -> bool {
    /// How many objects had ever been loaded when none was found to.
    static EXAMINED: AtomicU64 = AtomicU64::new(0);
    const ASKS: c_int = 1;

    unsafe extern "C" fn asks(
        object: *mut libc::dl_phdr_info,
        _: usize,
        loads: *mut c_void,
    ) -> c_int {
        // SAFETY: glibc describes a loaded object, and `loads` is the pointer from below.
        let (object, segments) = unsafe {
            *loads.cast() = (*object).dlpi_adds;
            (&*object, std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()))
        };
        if object.dlpi_adds == EXAMINED.load(Relaxed) {
            return -1;
        }
        let is_stack = |it: &&libc::Elf64_Phdr| it.p_type == libc::PT_GNU_STACK;
        if segments.iter().filter(is_stack).any(|it| it.p_flags & libc::PF_X != 0) {
            ASKS
        } else {
            0
        }
    }

    let mut loads = 0_u64;
    // SAFETY: the callback takes that pointer.
    let is_needed = unsafe { libc::dl_iterate_phdr(Some(asks), (&raw mut loads).cast()) } == ASKS;
    if !is_needed {
        EXAMINED.store(loads, Relaxed);
    }
    is_needed
}
