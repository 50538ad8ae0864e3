//! One snapshot as a file, which suits either backend.
//!
//! A file is `MAGIC`, the second at which it was made (8 bytes), and then the snapshot's sealed pages, each after its
//! length (4 bytes). Numbers are little-endian. A file that was cut short lacks the page that finishes the snapshot.

use std::{
    io,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use bytes::{Buf, Bytes};

use super::{Fault, page, write_snapshot};
use crate::{
    Error, Options,
    backend::{Slot, Values},
    codec::Unreadable,
};

pub const MAGIC: &[u8] = b"stook backup\n";

pub fn unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub fn write(values: &[(Slot, Bytes)], options: &Options, out: &mut dyn io::Write) -> Result<(), Fault> {
    let mut append = |pieces: [&[u8]; 2]| {
        let written = pieces.into_iter().try_for_each(|piece| out.write_all(piece));
        written.map_err(|error| Error::Failed(format!("cannot write the backup: {error}")))
    };
    append([MAGIC, &unix_time().as_secs().to_le_bytes()])?;
    write_snapshot(values, options, |_, sealed| append([&(sealed.len() as u32).to_le_bytes(), &sealed]))?;
    Ok(())
}

/// From what follows `MAGIC`: when the file was made, as a Unix time, and its pages.
pub fn read(mut rest: Bytes) -> Result<(Duration, Values), Unreadable> {
    let cut_short = || Unreadable::Damaged("it is cut short".into());
    let made_at = rest.try_get_u64_le().map_err(|_| cut_short())?;
    let mut values = Values::new();
    while !rest.is_empty() {
        let length = rest.try_get_u32_le().ok().filter(|length| *length as usize <= rest.len());
        let sealed = rest.split_to(length.ok_or_else(cut_short)? as usize);
        values.push((Slot { index: 0, page: values.len() as u32 + 1, part: 0 }, sealed));
    }
    if page::unseal(&values.last().ok_or_else(cut_short)?.1)?.cluster_id.is_empty() {
        return Err(cut_short());
    }
    Ok((Duration::from_secs(made_at), values))
}
