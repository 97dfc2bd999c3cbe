//! Files for htslib that exist only in this process, through the interface of its plug-ins (hfile_internal.h).

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Once;

use hts_sys::hFILE;
use libc::off_t;

/// The contents of a virtual file.
pub trait VirtualBytes: Send {
    /// At most `most` bytes from `offset` on, and none only at the end.
    fn at(&mut self, offset: u64, most: usize) -> &[u8];
}

impl VirtualBytes for Vec<u8> {
    fn at(&mut self, offset: u64, most: usize) -> &[u8] {
        let rest = self.get(offset as usize..).unwrap_or_default();
        &rest[..most.min(rest.len())]
    }
}

#[repr(C)]
struct VirtualFile {
    base: hFILE,
    contents: Box<dyn VirtualBytes>,
    offset: u64,
}

/// `struct hFILE_backend`. htslib neither writes nor flushes a file that is open for reading.
#[repr(C)]
struct FileBackend {
    read: unsafe extern "C" fn(*mut VirtualFile, *mut c_void, usize) -> isize,
    write: Option<unsafe extern "C" fn()>,
    seek: unsafe extern "C" fn(*mut VirtualFile, off_t, c_int) -> off_t,
    flush: Option<unsafe extern "C" fn()>,
    close: unsafe extern "C" fn(*mut VirtualFile) -> c_int,
}

/// `struct hFILE_scheme_handler`.
#[repr(C)]
struct SchemeHandler {
    open: unsafe extern "C" fn(*const c_char, *const c_char) -> *mut hFILE,
    is_remote: unsafe extern "C" fn(*const c_char) -> c_int,
    provider: *const c_char,
    priority: c_int,
    open_with_arguments: Option<unsafe extern "C" fn()>,
}

unsafe extern "C" {
    fn hfile_init(size: usize, mode: *const c_char, capacity: usize) -> *mut hFILE;
    fn hfile_add_scheme_handler(scheme: *const c_char, handler: *const SchemeHandler);
    fn hfile_always_remote(name: *const c_char) -> c_int;
}

unsafe extern "C" fn read(file: *mut VirtualFile, buffer: *mut c_void, most: usize) -> isize {
    // SAFETY: htslib passes a file that `open` made, and a buffer of `most` bytes that is not within the contents.
    unsafe {
        let bytes = (*file).contents.at((*file).offset, most);
        let count = bytes.len().min(most);
        std::ptr::copy_nonoverlapping(bytes.as_ptr(), buffer.cast(), count);
        (*file).offset += count as u64;
        count as isize
    }
}

unsafe extern "C" fn seek(file: *mut VirtualFile, offset: off_t, whence: c_int) -> off_t {
    if whence != libc::SEEK_SET || offset < 0 {
        return -1;
    }
    // SAFETY: htslib passes a file that `open` made.
    unsafe { (*file).offset = offset as u64 };
    offset
}

unsafe extern "C" fn close(file: *mut VirtualFile) -> c_int {
    // SAFETY: htslib closes a file that `open` made once, and then only frees its memory.
    unsafe { (&raw mut (*file).contents).drop_in_place() };
    0
}

/// A file for reading, which `hclose` frees. Null if there is no memory.
pub fn open(contents: Box<dyn VirtualBytes>) -> *mut hFILE {
    static BACKEND: FileBackend = FileBackend { read, write: None, seek, flush: None, close };
    // SAFETY: hfile_init allocates the size that it is given with malloc, and fills in all of `base` but the backend.
    unsafe {
        let file: *mut VirtualFile = hfile_init(size_of::<VirtualFile>(), c"r".as_ptr(), 0).cast();
        if !file.is_null() {
            (*file).base.backend = (&raw const BACKEND).cast();
            (&raw mut (*file).contents).write(contents);
            (&raw mut (*file).offset).write(0);
        }
        file.cast()
    }
}

/// The name of the FASTA file of `with_fasta`. htslib adds .fai for the name of its index.
const FASTA_NAME: &CStr = c"bwtsw:fasta";

thread_local! {
    /// The FASTA file and its index, while `with_fasta` runs.
    static OFFERED: RefCell<[Option<Box<dyn VirtualBytes>>; 2]> = RefCell::default();
}

unsafe extern "C" fn open_offered(name: *const c_char, _mode: *const c_char) -> *mut hFILE {
    // SAFETY: htslib passes a C string.
    let is_index = unsafe { CStr::from_ptr(name) } != FASTA_NAME;
    OFFERED.with_borrow_mut(|files| files[usize::from(is_index)].take()).map_or(std::ptr::null_mut(), open)
}

/// Calls `load` with a name under which htslib can open a `fasta` file and its `index`, once each and on this thread.
pub fn with_fasta<T>(fasta: Box<dyn VirtualBytes>, index: Vec<u8>, load: impl FnOnce(&CStr) -> T) -> T {
    // htslib would look for the index of a file that is not "remote" on the disk.
    const HANDLER: &SchemeHandler = &SchemeHandler {
        open: open_offered,
        is_remote: hfile_always_remote,
        provider: c"bwtsw-gpu".as_ptr(),
        priority: 50,
        open_with_arguments: None,
    };
    static REGISTERED: Once = Once::new();
    // SAFETY: the names and the handler are constants. The first call makes htslib's table of schemes, which no other thread
    // reads before the second has ended, since all names are opened below.
    REGISTERED.call_once(|| unsafe {
        hts_sys::hfile_has_plugin(c"bwtsw-gpu".as_ptr());
        hfile_add_scheme_handler(c"bwtsw".as_ptr(), HANDLER);
    });
    OFFERED.set([Some(fasta), Some(Box::new(index))]);
    let result = load(FASTA_NAME);
    OFFERED.take();
    result
}
