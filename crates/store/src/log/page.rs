//! A page as bytes: versioned, checksummed, compressed, and cut into parts that etcd accepts.

use bytes::{BufMut, Bytes};
use prost::Message;

use crate::{
    Error,
    backend::{Slot, Writer},
    codec::{Unreadable, pb},
};

/// The format of pages and of all that is in them. It stays the first byte in every later format.
///
/// Format 2 only adds fields to format 1. The number keeps a release that would drop them from opening the store.
pub const VERSION: u8 = 2;

/// Well below the 1.5 MiB that etcd takes in a request.
const PART_BYTES: usize = if cfg!(test) { 64 } else { 512 << 10 };

pub fn seal(page: &pb::Page) -> Bytes {
    let body = lz4_flex::block::compress_prepend_size(&page.encode_to_vec());
    let mut sealed = Vec::with_capacity(body.len() + 5);
    sealed.put_u8(VERSION);
    sealed.put_u32_le(crc32fast::hash(&body));
    sealed.put_slice(&body);
    sealed.into()
}

pub fn unseal(sealed: &[u8]) -> Result<pb::Page, Unreadable> {
    match *sealed {
        [version, ..] if version > VERSION => Err(Unreadable::Newer(version)),
        [1..=VERSION, a, b, c, d, ref body @ ..] if crc32fast::hash(body) == u32::from_le_bytes([a, b, c, d]) => {
            let plain = lz4_flex::block::decompress_size_prepended(body);
            Ok(pb::Page::decode(Bytes::from(plain.map_err(|error| Unreadable::Damaged(error.to_string()))?))?)
        }
        _ => Err(Unreadable::Damaged("a checksum does not match".into())),
    }
}

/// Roughly what a page costs to keep and to read, in bytes. A small one costs mostly its slot.
pub fn weight(page: &pb::Page) -> usize {
    1024 + page.changes.iter().map(change_weight).sum::<usize>() + page.history.iter().map(Bytes::len).sum::<usize>()
}

pub fn change_weight(change: &pb::Change) -> usize {
    16 + change.record.as_ref().map_or(0, Bytes::len)
}

pub fn put(writer: &dyn Writer, index: u64, page: u32, sealed: Bytes) -> Result<(), Error> {
    let mut parts = sealed.chunks(PART_BYTES).enumerate().rev();
    parts.try_for_each(|(part, bytes)| writer.put(Slot { index, page, part: part as u32 }, sealed.slice_ref(bytes)))
}

/// The whole pages among `values`, newest first, each with the slot of its part 0.
pub fn newest_first(values: &[(Slot, Bytes)]) -> impl Iterator<Item = Result<(Slot, pb::Page), Unreadable>> {
    let pages = values.chunk_by(|(a, _), (b, _)| (a.index, a.page) == (b.index, b.page));
    pages.rev().filter(|parts| parts[0].0.part == 0).map(|parts| {
        let page = match parts {
            [(_, whole)] => unseal(whole),
            _ => unseal(&parts.iter().map(|(_, part)| &part[..]).collect::<Vec<_>>().concat()),
        };
        Ok((parts[0].0, page?))
    })
}
