//! The calls of NVIDIA's driver, as cuda.h declares them.
//!
//! The crates that bind the driver look for libcuda.so first, and so find the toolkit's stub wherever that is on
//! the library path. Only the driver installs libcuda.so.1.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use libloading::Library;

/// A `CUresult`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
#[must_use]
pub struct Status(c_uint);

impl Status {
    pub const SUCCESS: Status = Status(0);
    pub const OUT_OF_MEMORY: Status = Status(2);
    pub const STUB_LIBRARY: Status = Status(34);
    pub const NO_DEVICE: Status = Status(100);
}

/// A context, module, function, stream or event.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Handle(usize);

pub mod attribute {
    pub const MULTIPROCESSOR_COUNT: u32 = 16;
    pub const KERNEL_EXEC_TIMEOUT: u32 = 17;
    pub const INTEGRATED: u32 = 18;
    pub const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
    pub const COMPUTE_CAPABILITY_MINOR: u32 = 76;
}

pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const EVENT_BLOCKING_SYNC: c_uint = 1;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
pub const HOST_REGISTER_PORTABLE: c_uint = 1;

macro_rules! calls {
    ($($field:ident = $symbol:ident($($parameter:ty),*);)+) => {
        pub struct Driver {
            $(pub $field: unsafe extern "C" fn($($parameter),*) -> Status,)+
            _library: Library,
        }

        impl Driver {
            fn bind(library: Library) -> Result<Driver, libloading::Error> {
                // SAFETY: the signatures are cuda.h's, and the library stays loaded beside the pointers.
                Ok(unsafe { Driver { $($field: *library.get(stringify!($symbol))?,)+ _library: library } })
            }
        }
    };
}

calls! {
    initialise = cuInit(c_uint);
    version = cuDriverGetVersion(*mut c_int);
    error_name = cuGetErrorName(Status, *mut *const c_char);
    device_count = cuDeviceGetCount(*mut c_int);
    device = cuDeviceGet(*mut c_int, c_int);
    device_name = cuDeviceGetName(*mut c_char, c_int, c_int);
    device_attribute = cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    device_memory = cuDeviceTotalMem_v2(*mut usize, c_int);
    retain_context = cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    release_context = cuDevicePrimaryCtxRelease_v2(c_int);
    set_context = cuCtxSetCurrent(Handle);
    load_module = cuModuleLoadData(*mut Handle, *const u8);
    find_function = cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    unload_module = cuModuleUnload(Handle);
    free_and_total_memory = cuMemGetInfo_v2(*mut usize, *mut usize);
    allocate = cuMemAlloc_v2(*mut u64, usize);
    free = cuMemFree_v2(u64);
    allocate_pinned = cuMemHostAlloc(*mut *mut u8, usize, c_uint);
    free_pinned = cuMemFreeHost(*mut u8);
    pin = cuMemHostRegister_v2(*const u8, usize, c_uint);
    unpin = cuMemHostUnregister(*const u8);
    create_stream = cuStreamCreateWithPriority(*mut Handle, c_uint, c_int);
    wait_for_stream = cuStreamSynchronize(Handle);
    queue_wait_for_event = cuStreamWaitEvent(Handle, Handle, c_uint);
    destroy_stream = cuStreamDestroy_v2(Handle);
    create_event = cuEventCreate(*mut Handle, c_uint);
    record_event = cuEventRecord(Handle, Handle);
    wait_for_event = cuEventSynchronize(Handle);
    destroy_event = cuEventDestroy_v2(Handle);
    upload = cuMemcpyHtoDAsync_v2(u64, *const c_void, usize, Handle);
    download = cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle);
    fill = cuMemsetD8Async(u64, u8, usize, Handle);
    launch = cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const c_void, *const c_void
    );
}

/// The driver failed at something that it should be able to do.
#[derive(Debug)]
pub struct DriverFailure {
    action: String,
    status: String,
}

impl fmt::Display for DriverFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the GPU driver failed to {} ({})", self.action, self.status)
    }
}

impl std::error::Error for DriverFailure {}

const TOO_OLD: &str = "NVIDIA's driver is older than 525; update it";

fn library() -> Option<Library> {
    // SAFETY: loading runs only NVIDIA's own initialisers.
    unsafe { Library::new("libcuda.so.1") }.ok()
}

/// Quick, for the driver is not started.
pub fn is_driver_installed() -> bool {
    // It stays loaded for when it is.
    library().map(std::mem::forget).is_some()
}

impl Driver {
    fn start() -> Result<Driver, String> {
        let library = library().ok_or("NVIDIA's driver (libcuda.so.1) is not installed")?;
        let driver = Driver::bind(library).map_err(|_| TOO_OLD)?;
        // SAFETY: no memory is passed.
        match unsafe { (driver.initialise)(0) } {
            Status::NO_DEVICE => return Err("NVIDIA's driver sees no GPU".into()),
            Status::STUB_LIBRARY => {
                return Err("libcuda.so.1 is the CUDA toolkit's stub, which hides NVIDIA's driver; take the stubs \
                            folder off LD_LIBRARY_PATH"
                    .into());
            }
            status => driver.check(status, "start").map_err(|failure| failure.to_string())?,
        }
        // SAFETY: the driver writes one integer.
        let version = driver.fetch("give its version", |version| unsafe { (driver.version)(version) });
        if version.map_err(|failure| failure.to_string())? < 12000 { Err(TOO_OLD.into()) } else { Ok(driver) }
    }

    /// The started driver, or why there is none.
    pub fn get() -> Result<&'static Driver> {
        static DRIVER: LazyLock<Result<Driver, String>> = LazyLock::new(Driver::start);
        DRIVER.as_ref().map_err(|reason| anyhow!("{reason}"))
    }

    pub fn check(&self, status: Status, action: impl fmt::Display) -> Result<()> {
        if status == Status::SUCCESS {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: the driver writes one pointer, to a static string, or fails and writes null.
        let name = unsafe { ((self.error_name)(status, &mut name) == Status::SUCCESS).then(|| CStr::from_ptr(name)) };
        let status = name.map_or(format!("error {}", status.0), |name| name.to_string_lossy().into());
        Err(DriverFailure { action: action.to_string(), status }.into())
    }

    /// The value that `call` writes.
    pub fn fetch<T: Default>(&self, action: &str, call: impl FnOnce(*mut T) -> Status) -> Result<T> {
        let mut value = T::default();
        self.check(call(&mut value), action).map(|()| value)
    }
}
