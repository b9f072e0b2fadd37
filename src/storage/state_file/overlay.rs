//! Blocks in memory, over a file that is read but never changed, or over nothing. A database writes even to open
//! itself.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

const BLOCK_BYTES: u64 = 4_096;

type Block = Box<[u8; BLOCK_BYTES as usize]>;

#[derive(Debug, Default)]
pub struct Overlay(Mutex<Layers>);

#[derive(Debug, Default)]
struct Layers {
    file: Option<File>,
    /// How much of the file shows. Past that there are zeros.
    file_bytes: u64,
    length: u64,
    /// The blocks that were written, by their offsets.
    written: BTreeMap<u64, Block>,
}

impl Overlay {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        Ok(Self(Mutex::new(Layers {
            file: Some(file),
            file_bytes: length,
            length,
            written: BTreeMap::new(),
        })))
    }
}

impl Layers {
    fn read_file(file: Option<&File>, file_bytes: u64, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let shown = file_bytes.saturating_sub(offset).min(out.len() as u64) as usize;
        out[shown..].fill(0);
        file.map_or(Ok(()), |file| file.read_exact_at(&mut out[..shown], offset))
    }

    fn block_to_write(&mut self, start: u64) -> io::Result<&mut Block> {
        match self.written.entry(start) {
            Entry::Occupied(written) => Ok(written.into_mut()),
            Entry::Vacant(vacant) => {
                let mut block = Box::new([0; BLOCK_BYTES as usize]);
                Self::read_file(self.file.as_ref(), self.file_bytes, start, &mut block[..])?;
                Ok(vacant.insert(block))
            }
        }
    }
}

/// For each block that these bytes touch: its offset, their part of it, and its part of them.
fn blocks_of(offset: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let end = offset + length as u64;
    (offset - offset % BLOCK_BYTES..end).step_by(BLOCK_BYTES as usize).map(move |start| {
        let from = start.max(offset);
        let to = (start + BLOCK_BYTES).min(end);
        (
            start,
            (from - start) as usize..(to - start) as usize,
            (from - offset) as usize..(to - offset) as usize,
        )
    })
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let layers = self.0.lock();
        if offset.saturating_add(out.len() as u64) > layers.length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Layers::read_file(layers.file.as_ref(), layers.file_bytes, offset, out)?;
        for (start, in_block, in_bytes) in blocks_of(offset, out.len()) {
            if let Some(block) = layers.written.get(&start) {
                out[in_bytes].copy_from_slice(&block[in_block]);
            }
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut layers = self.0.lock();
        layers.length = length;
        layers.file_bytes = layers.file_bytes.min(length);
        layers.written.retain(|start, _| *start < length);
        let cut = length % BLOCK_BYTES;
        if let Some(last) = layers.written.get_mut(&(length - cut)) {
            last[cut as usize..].fill(0);
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut layers = self.0.lock();
        for (start, in_block, in_bytes) in blocks_of(offset, data.len()) {
            layers.block_to_write(start)?[in_block].copy_from_slice(&data[in_bytes]);
        }
        Ok(())
    }
}
