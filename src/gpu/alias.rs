//! Makes one name of a shared library stand for another in this process.
//!
//! cudarc opens libcuda.so before libcuda.so.1 and cannot be told otherwise, so it finds the toolkit's stub wherever
//! that is on the library path. The loader matches a name against the SONAMEs of the loaded libraries before it
//! searches any folder, and `dlsym` also looks in a library's dependencies. An empty library that has the one name as
//! its SONAME and needs the other therefore stands for the other.

use std::fs::File;
use std::io::{Error, Write};
use std::os::fd::{AsRawFd, FromRawFd};

use anyhow::{Result, ensure};
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym};
use libloading::Library;

// The tags of ELF's dynamic section, which the libc crate lacks.
const DT_NULL: usize = 0;
const DT_NEEDED: usize = 1;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_STRSZ: usize = 10;
const DT_SYMENT: usize = 11;
const DT_SONAME: usize = 14;

const MACHINE: u16 = if cfg!(target_arch = "aarch64") { libc::EM_AARCH64 } else { libc::EM_X86_64 };

/// An ELF shared library with no code and no symbols: the header, three segments, the dynamic section and its tables.
fn empty_library(name: &str, needed: &str) -> Vec<u8> {
    let strings = format!("\0{name}\0{needed}\0");
    let (header_bytes, segment_bytes) = (size_of::<Elf64_Ehdr>(), size_of::<Elf64_Phdr>());
    let dynamic_at = header_bytes + 3 * segment_bytes;
    let symbols_at = dynamic_at + size_of::<[[usize; 2]; 7]>();
    let strings_at = symbols_at + size_of::<Elf64_Sym>();
    let dynamic: [[usize; 2]; 7] = [
        [DT_SONAME, 1],
        [DT_NEEDED, name.len() + 2],
        [DT_STRTAB, strings_at],
        [DT_STRSZ, strings.len()],
        [DT_SYMTAB, symbols_at],
        [DT_SYMENT, size_of::<Elf64_Sym>()],
        [DT_NULL, 0],
    ];
    let segment = |kind: u32, start: usize, end: usize, alignment: usize| {
        let [offset, length] = [start, end - start];
        let kind_and_flags = kind as usize | ((libc::PF_R | libc::PF_W) as usize) << 32;
        [kind_and_flags, offset, offset, offset, length, length, alignment]
    };
    let segments = [
        segment(libc::PT_LOAD, 0, strings_at + strings.len(), 1 << 16),
        segment(libc::PT_DYNAMIC, dynamic_at, symbols_at, 8),
        // Without this one, the loader makes every stack executable.
        segment(libc::PT_GNU_STACK, 0, 0, 16),
    ];
    [
        // 64-bit, little-endian, version 1.
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".as_slice(),
        bytemuck::bytes_of(&[libc::ET_DYN, MACHINE]),
        bytemuck::bytes_of(&libc::EV_CURRENT),
        // The entry point, and the offsets of the segments and of the sections; then the flags.
        bytemuck::bytes_of(&[0, header_bytes, 0]),
        &[0; 4],
        bytemuck::bytes_of(&[header_bytes, segment_bytes, segments.len(), 0, 0, 0].map(|field| field as u16)),
        bytemuck::bytes_of(&segments),
        bytemuck::bytes_of(&dynamic),
        &[0; size_of::<Elf64_Sym>()],
        strings.as_bytes(),
    ]
    .concat()
}

/// From now on, opening the library `name` gives the symbols of `target`.
pub fn register(name: &str, target: &str) -> Result<()> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"library-alias".as_ptr(), libc::MFD_CLOEXEC) };
    ensure!(descriptor >= 0, Error::last_os_error());
    // SAFETY: the descriptor is new, and nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(&empty_library(name, target))?;
    // SAFETY: the library has no code, and the caller has already loaded `target`.
    let library = unsafe { Library::new(format!("/proc/self/fd/{}", file.as_raw_fd())) }?;
    // The loader also knows the library by that path, so the descriptor's number must not be used again.
    std::mem::forget((library, file));
    Ok(())
}

#[test]
fn an_alias_gives_the_symbols_of_its_target() {
    // SAFETY: the C library is loaded already, and the alias has no code.
    let open = |name| unsafe { Library::new(name) };
    assert!(open("libalias-of-c.so").is_err());
    register("libalias-of-c.so", "libc.so.6").unwrap();
    let alias = open("libalias-of-c.so").unwrap();
    // SAFETY: this is the signature of getpid.
    let process = unsafe { alias.get::<extern "C" fn() -> i32>("getpid") }.unwrap()();
    assert_eq!(process as u32, std::process::id());
}
