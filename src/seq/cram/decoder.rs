//! One of htslib's CRAM readers, which is handed one container at a time.

use std::ffi::{CStr, CString};
use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Result, ensure};
use hts_sys::{bam1_t, htsFile, kstring_t, sam_hdr_t};

use super::bases::{HeaderContig, InputBases, VirtualFasta};
use super::containers::Container;
use super::virtual_file;
use crate::seq::contigs::MAX_CONTIG_BASES;
use crate::support::quote;

const NO_MEMORY: &str = "there is no memory to read CRAM";

pub struct CramDecoder {
    file: *mut htsFile,
    record: *mut bam1_t,
    /// htslib cannot go on after an error.
    has_failed: bool,
}

// SAFETY: htslib's readers belong to no thread, and those that share a reference lock it.
unsafe impl Send for CramDecoder {}

impl Drop for CramDecoder {
    fn drop(&mut self) {
        // SAFETY: both were made in `new`, and are freed only here. Readers that share a reference count its users without a
        // lock; they are in one pool, which one thread drops.
        unsafe {
            hts_sys::bam_destroy1(self.record);
            hts_sys::hts_close(self.file);
        }
    }
}

/// Appends a record as BAM. `data` is its name, CIGAR, bases, qualities and tags.
fn put_record(core: &hts_sys::bam1_core_t, data: &[u8], bytes: &mut Vec<u8>) {
    let (padded_name, rest) = data.split_at(core.l_qname.into());
    let name = &padded_name[..padded_name.len() - usize::from(core.l_extranul)];
    // BAM counts CIGAR operations in 16 bits. A longer CIGAR goes into a CG tag, and two placeholders take its place.
    let is_long = core.n_cigar > u16::MAX.into();
    let (long_cigar, rest) = rest.split_at(if is_long { 4 * core.n_cigar as usize } else { 0 });
    let fixed = [
        (32 + name.len() + long_cigar.len() + rest.len() + if is_long { 16 } else { 0 }) as u32,
        core.tid as u32,
        core.pos as u32,
        u32::from(core.bin) << 16 | u32::from(core.qual) << 8 | name.len() as u32,
        u32::from(core.flag) << 16 | if is_long { 2 } else { core.n_cigar },
        core.l_qseq as u32,
        core.mtid as u32,
        core.mpos as u32,
        core.isize_ as u32,
    ];
    bytes.extend_from_slice(bytemuck::bytes_of(&fixed));
    bytes.extend_from_slice(name);
    if is_long {
        let operations = long_cigar.as_chunks().0.iter().map(|&packed| u32::from_le_bytes(packed));
        let on_reference = operations.filter(|packed| matches!(packed & 15, 0 | 2 | 3 | 7 | 8));
        let span = on_reference.fold(0, |span: u32, packed| span.wrapping_add(packed >> 4));
        let placeholders = [(core.l_qseq as u32) << 4 | 4, span << 4 | 3];
        bytes.extend(
            [bytemuck::bytes_of(&placeholders), rest, b"CGBI", &core.n_cigar.to_le_bytes(), long_cigar].concat(),
        );
    } else {
        bytes.extend_from_slice(rest);
    }
}

impl CramDecoder {
    /// `start` is the file up to the end of its header. htslib names the reads that have no names after the file's `name`.
    pub fn new(start: &[u8], name: &str) -> Result<CramDecoder> {
        let name = CString::new(name)?;
        let stream = virtual_file::open(Box::new(start.to_vec()));
        ensure!(!stream.is_null(), NO_MEMORY);
        // SAFETY: the stream is open and the names are C strings. The reader owns the stream if it opens, and not otherwise.
        let decoder = unsafe {
            hts_sys::hts_set_log_level(hts_sys::htsLogLevel_HTS_LOG_OFF);
            let file = hts_sys::hts_hopen(stream, name.as_ptr(), c"r".as_ptr());
            if file.is_null() {
                hts_sys::hclose_abruptly(stream);
            }
            ensure!(
                !file.is_null(),
                "the CRAM header is malformed; see what `samtools view -H` says of it, and mend it"
            );
            assert!((*file).format.format == hts_sys::htsExactFormat_cram, "its magic number and version were checked");
            CramDecoder { file, record: hts_sys::bam_init1(), has_failed: false }
        };
        ensure!(!decoder.record.is_null(), NO_MEMORY);
        Ok(decoder)
    }

    fn cram(&self) -> *mut hts_sys::cram_fd {
        // SAFETY: the file is open, and is CRAM.
        unsafe { (*self.file).fp.cram }
    }

    fn parsed_header(&self) -> *mut sam_hdr_t {
        // SAFETY: the reader is open.
        unsafe { hts_sys::cram_fd_get_header(self.cram()) }
    }

    pub fn header_text(&mut self) -> &[u8] {
        // SAFETY: the text is null or a C string, which the reader owns and changes only through `&mut self`.
        unsafe {
            let text = hts_sys::sam_hdr_str(self.parsed_header());
            if text.is_null() { &[] } else { CStr::from_ptr(text).to_bytes() }
        }
    }

    fn field_of_contig(&self, contig: i32, key: &CStr) -> Option<Vec<u8>> {
        let mut value = kstring_t { l: 0, m: 0, s: std::ptr::null_mut() };
        // SAFETY: the names are C strings. If it finds the field, htslib leaves `l` bytes from malloc in `s`.
        unsafe {
            let status =
                hts_sys::sam_hdr_find_tag_pos(self.parsed_header(), c"SQ".as_ptr(), contig, key.as_ptr(), &mut value);
            let field = (status == 0 && !value.s.is_null())
                .then(|| std::slice::from_raw_parts(value.s.cast(), value.l).to_vec());
            libc::free(value.s.cast());
            field
        }
    }

    pub fn contigs(&self) -> Result<Vec<HeaderContig>> {
        let header = self.parsed_header();
        let contig = |number| {
            let name = self.field_of_contig(number, c"SN").unwrap_or_default();
            // SAFETY: the header is the reader's, and has that contig.
            let length = unsafe { hts_sys::sam_hdr_tid2len(header, number) } as u64;
            ensure!(
                length <= MAX_CONTIG_BASES,
                "contig {} has 2^31 bases or more, which BAM cannot hold; split it",
                quote(&name)
            );
            let [checksum, address] = [c"M5", c"UR"].map(|key| self.field_of_contig(number, key));
            Ok(HeaderContig { name, length, checksum, address })
        };
        // SAFETY: the header is the reader's.
        (0..unsafe { hts_sys::sam_hdr_nref(header) }).map(contig).collect()
    }

    /// Gives it a reference of its own, of which it loads what each slice covers.
    pub fn use_bases(&mut self, bases: &Arc<InputBases>) -> Result<()> {
        let status = virtual_file::with_fasta(Box::new(VirtualFasta::new(bases)), bases.index(), |name| {
            // SAFETY: the file is open, and this option takes a C string, which it copies.
            unsafe { hts_sys::hts_set_opt(self.file, hts_sys::hts_fmt_option_CRAM_OPT_REFERENCE, name.as_ptr()) }
        });
        ensure!(status == 0 || bases.contigs().is_empty(), NO_MEMORY);
        Ok(())
    }

    /// Makes `decoders`, which are of one file, share the first one's reference. Contigs are then loaded whole.
    pub fn share_bases(decoders: &mut [CramDecoder]) {
        for decoder in &*decoders {
            // SAFETY: both files are open, and this option takes a reference, which it counts as used.
            unsafe {
                let shared = hts_sys::cram_get_refs(decoders[0].file);
                hts_sys::hts_set_opt(decoder.file, hts_sys::hts_fmt_option_CRAM_OPT_SHARED_REF, shared);
            }
        }
    }

    /// The container's records as BAM, in chunks of about `chunk_bytes`. `None` if htslib fails, or has failed before.
    pub fn decode(&mut self, container: Container, chunk_bytes: usize) -> Option<Vec<Vec<u8>>> {
        if std::mem::replace(&mut self.has_failed, true) {
            return None;
        }
        let stream = NonNull::new(virtual_file::open(Box::new(container.bytes)))?;
        // SAFETY: the reader owns its stream, and is between two containers, where it keeps nothing of it.
        unsafe {
            hts_sys::hclose_abruptly(hts_sys::cram_fd_get_fp(self.cram()));
            hts_sys::cram_fd_set_fp(self.cram(), stream.as_ptr());
        }
        let mut chunks = vec![Vec::with_capacity(chunk_bytes)];
        let mut records = 0;
        // It reads on to the stream's end, so that no record is left for the next container if the count is wrong.
        // SAFETY: all three are this decoder's.
        while unsafe { hts_sys::sam_read1(self.file, self.parsed_header(), self.record) } >= 0 {
            // SAFETY: a record that has been read has `l_data` bytes until the next is read.
            let (core, data) = unsafe {
                let record = &*self.record;
                (&record.core, std::slice::from_raw_parts(record.data, record.l_data as usize))
            };
            if chunks.last().is_some_and(|last| !last.is_empty() && last.len() + data.len() + 64 > chunk_bytes) {
                chunks.push(Vec::with_capacity(chunk_bytes));
            }
            put_record(core, data, chunks.last_mut()?);
            records += 1;
        }
        self.has_failed = records != container.records;
        (!self.has_failed).then_some(chunks)
    }
}
