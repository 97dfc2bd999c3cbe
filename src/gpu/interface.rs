//! What Rust and CUDA share: the signatures of kernels, structs and constants.
//!
//! `kernel_module!` declares a file of kernels/ and gives each kernel a function. It also makes a test that
//! compiles the file with a `static_assert` for every signature, field and constant that the declaration reaches.

use std::marker::PhantomData;

use cudarc::driver::{DeviceRepr, LaunchArgs, LaunchConfig};

use super::driver::OrFailedTo;

/// Threads in a warp, and in a block unless a kernel says otherwise.
pub const WARP: u64 = 32;
pub const THREADS: u64 = 256;

#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: u64,
    pub threads: u64,
    pub shared_bytes: u64,
}

impl Grid {
    pub fn of_blocks(blocks: u64) -> Grid {
        Grid { blocks, threads: THREADS, shared_bytes: 0 }
    }

    pub fn of_threads(threads: u64) -> Grid {
        Grid::of_blocks(threads.div_ceil(THREADS))
    }

    pub fn of_warps(warps: u64) -> Grid {
        Grid::of_threads(WARP * warps)
    }

    /// Queues the kernel `name` on this grid.
    ///
    /// # Safety
    ///
    /// `launch` must hold one value for each of the kernel's parameters, of its type.
    pub unsafe fn launch(self, launch: &mut LaunchArgs, name: &str) -> anyhow::Result<()> {
        let shape = LaunchConfig {
            grid_dim: (self.blocks.try_into()?, 1, 1),
            block_dim: (self.threads as u32, 1, 1),
            shared_mem_bytes: self.shared_bytes as u32,
        };
        // SAFETY: the driver copies the arguments before it returns, and kernels get only device addresses.
        unsafe { launch.launch(shape) }.map(drop).or_failed_to(format_args!("launch {name}"))
    }
}

/// The device address of a `T`. The default is null.
#[repr(transparent)]
pub struct Pointer<T>(pub(super) u64, PhantomData<T>);

impl<T> Pointer<T> {
    pub(super) fn new(address: u64) -> Self {
        Pointer(address, PhantomData)
    }

    /// For memory that a kernel uses as another type than its buffer's.
    pub fn cast<U>(self) -> Pointer<U> {
        assert!(self.0.is_multiple_of(align_of::<U>() as u64), "a misaligned device pointer");
        Pointer::new(self.0)
    }
}

impl<T> Clone for Pointer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Pointer<T> {}

// SAFETY: it is one 64-bit device address.
unsafe impl<T> DeviceRepr for Pointer<T> {}

impl<T> Default for Pointer<T> {
    fn default() -> Self {
        Pointer::new(0)
    }
}

/// A compiled file of kernels/.
pub struct Module {
    pub name: &'static str,
    pub fatbin: &'static [u8],
}

/// A type that means the same to a kernel. Only the tests of `kernel_module!` describe one.
#[cfg_attr(not(test), allow(dead_code))]
pub trait Shared: Copy + DeviceRepr {
    /// Gives its name in CUDA, and adds to `claims` what must hold there.
    #[cfg(test)]
    fn describe(claims: &mut Vec<String>) -> String;
}

macro_rules! shared_numbers {
    ($($number:ty = $name:literal),+) => {$(
        impl Shared for $number {
            #[cfg(test)]
            fn describe(_: &mut Vec<String>) -> String {
                $name.into()
            }
        }
    )+};
}
shared_numbers!(
    u8 = "u8",
    u16 = "u16",
    u32 = "u32",
    u64 = "u64",
    i32 = "int",
    i64 = "i64",
    f32 = "float",
    f64 = "double"
);

impl<T: Shared> Shared for Pointer<T> {
    #[cfg(test)]
    fn describe(claims: &mut Vec<String>) -> String {
        format!("std::add_pointer_t<{}>", T::describe(claims))
    }
}

impl<T: Shared, const N: usize> Shared for [T; N] {
    #[cfg(test)]
    fn describe(claims: &mut Vec<String>) -> String {
        format!("Array<{}, {N}>", T::describe(claims))
    }
}

/// Defines a struct that has a twin in CUDA, whose name follows the `=`. So does a field's, if it differs.
macro_rules! shared_struct {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident = $twin:literal {
            $($(#[$field_attribute:meta])* $access:vis $field:ident: $type:ty $(= $renamed:ident)?,)+
        }
    )+) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        $visibility struct $name {
            $($(#[$field_attribute])* $access $field: $type,)+
        }

        // SAFETY: it is `repr(C)`, and the test of each module that takes it compares its fields with its twin's.
        unsafe impl cudarc::driver::DeviceRepr for $name {}

        impl $crate::gpu::interface::Shared for $name {
            #[cfg(test)]
            fn describe(claims: &mut Vec<String>) -> String {
                let twin = String::from($twin);
                claims.push(format!("sizeof({twin}) == {}", size_of::<Self>()));
                $(
                    let field = [$(stringify!($renamed),)? stringify!($field)][0];
                    let expected = <$type>::describe(claims);
                    claims.push(format!("offsetof({twin}, {field}) == {}", std::mem::offset_of!(Self, $field)));
                    claims.push(format!("same<decltype({twin}::{field}), {expected}>"));
                )+
                twin
            }
        }
    )+};
}
pub(crate) use shared_struct;

/// Declares `mod NAME = "ROOM/FILE"` for kernels/ROOM/FILE.cu, with the constants that both languages define and a
/// function for each kernel. A function queues its kernel on the stream and the grid that come before its arguments.
macro_rules! kernel_module {
    ($visibility:vis mod $module:ident = $file:literal {
        $(const $constant:literal = $value:expr;)*
        $($(#[$attribute:meta])* fn $kernel:ident($($argument:ident: $type:ty),+ $(,)?);)+
    }) => {
        $visibility mod $module {
            use super::*;
            use $crate::gpu::interface::Module;
            use cudarc::driver::PushKernelArg;

            static MODULE: Module = Module {
                name: $file,
                fatbin: include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/compiled/", $file, ".fatbin")),
            };

            $(
                $(#[$attribute])*
                #[allow(clippy::too_many_arguments)]
                pub fn $kernel(
                    stream: &$crate::gpu::Stream,
                    grid: $crate::gpu::Grid,
                    $($argument: $type),+
                ) -> anyhow::Result<()> {
                    if grid.blocks == 0 {
                        return Ok(());
                    }
                    let kernel = stream.gpu.function(&MODULE, stringify!($kernel))?;
                    let mut launch = stream.launch_of(&kernel);
                    $(launch.arg(&$argument);)+
                    // SAFETY: the test below shows that these are the kernel's parameters.
                    unsafe { grid.launch(&mut launch, stringify!($kernel)) }
                }
            )+

            #[test]
            #[ignore = "needs c++"]
            fn cuda_agrees() {
                use $crate::gpu::interface::Shared;
                let mut claims = vec![$(format!("{} == {}ull", $constant, $value)),*];
                $(
                    let parameters = [$(<$type>::describe(&mut claims)),+].join(", ");
                    claims.push(format!("same<decltype({}), void({parameters})>", stringify!($kernel)));
                )+
                $crate::gpu::interface::assert_in_cuda(MODULE.name, claims);
            }
        }
    };
}
pub(crate) use kernel_module;

/// Compiles a file of kernels/ for the host, and fails unless all `claims` hold in it.
#[cfg(test)]
pub fn assert_in_cuda(module: &str, mut claims: Vec<String>) {
    claims.push(format!("WARP == {WARP} && THREADS == {THREADS}"));
    let asserts: String = claims.iter().map(|claim| format!("static_assert({claim}, \"{claim}\");\n")).collect();
    let source = tempfile::Builder::new().suffix(".cpp").tempfile().unwrap();
    std::fs::write(&source, format!("#include \"claims.h\"\n#include \"{module}.cu\"\n{asserts}")).unwrap();
    let flags = ["-std=c++17", "-fsyntax-only", "-w", "-Ikernels", "-Itests/emulator"];
    let compiled = std::process::Command::new("c++").args(flags).arg(source.path()).output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
}
