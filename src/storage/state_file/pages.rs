//! Reads the sound rows of a damaged file, of which redb would give all or nothing.
//!
//! It follows version 3 of redb's file format. A commit slot has the checksum of the list of tables, that list has
//! those of the tables' roots, and each branch has those of its children. A page that matches its checksum is
//! sound. One with a single changed bit is mended, by trying each bit. The rows below any other are lost.

use std::{fs::File, os::unix::fs::FileExt};

use xxhash_rust::xxh3::xxh3_128;

const FORMAT_VERSION: u8 = 3;
const PAGE_BYTES: u64 = 4_096;
const PAGES_PER_REGION: u64 = 1 << 20;

const FLAGS_OFFSET: u64 = 9;
const SLOTS_OFFSET: u64 = 64;
const SLOT_BYTES: usize = 128;
const CHECKSUM_BYTES: usize = 16;

const LEAF: u8 = 1;
const BRANCH: u8 = 2;

/// Mending takes time by the square of a page's size, and many bad pages are no case of single bits.
const MAX_MENDED_BYTES: usize = 16 << 10;
const MAX_MENDED_PAGES: usize = 32;

/// A table, or a part of one.
#[derive(Clone, Copy)]
pub struct Tree {
    page: u64,
    checksum: u128,
    /// Of each key and each value, where all have the same.
    key_bytes: Option<usize>,
    value_bytes: Option<usize>,
}

pub struct SoundPages {
    file: File,
    mendings_left: usize,
    /// Whether any row was out of reach.
    pub has_lost_rows: bool,
}

/// A sound commit is in a format that we do not know.
pub struct UnknownFormat;

type TakeRow<'a> = dyn FnMut(&[u8], &[u8]) -> anyhow::Result<()> + 'a;

impl SoundPages {
    pub fn new(file: File) -> Self {
        Self { file, mendings_left: MAX_MENDED_PAGES, has_lost_rows: false }
    }

    /// The tables of the last commit that have rows, by name.
    pub fn tables(&mut self) -> Result<Vec<(String, Tree)>, UnknownFormat> {
        let Some(slot) = self.last_commit() else {
            self.has_lost_rows = true;
            return Ok(Vec::new());
        };
        if slot[0] != FORMAT_VERSION {
            return Err(UnknownFormat);
        }
        let mut tables = Vec::new();
        if let Some(list) = Tree::root_at(&slot, 8).filter(|_| slot[1] != 0) {
            let listed = self.each_row(list, &mut |name, definition| {
                let name = String::from_utf8_lossy(name).into_owned();
                tables.extend(Tree::of_table(definition).map(|tree| (name, tree)));
                Ok(())
            });
            debug_assert!(listed.is_ok(), "only the taker of rows fails");
        }
        Ok(tables)
    }

    /// Gives `take` the key and the value of each sound row, in order.
    pub fn each_row(&mut self, tree: Tree, take: &mut TakeRow<'_>) -> anyhow::Result<()> {
        let Some(bytes) = self.sound_page(tree) else {
            self.has_lost_rows = true;
            return Ok(());
        };
        let page = Page { bytes: &bytes, tree };
        if bytes[0] == BRANCH {
            for child in (0..).map_while(|index| page.child(index)) {
                self.each_row(child, take)?;
            }
        } else {
            for (key, value) in (0..).map_while(|index| page.row(index)) {
                take(key, value)?;
            }
        }
        Ok(())
    }

    fn last_commit(&mut self) -> Option<Vec<u8>> {
        let index = u64::from(self.read(FLAGS_OFFSET, 1)?[0] & 1);
        let slot = self.read(SLOTS_OFFSET + index * SLOT_BYTES as u64, SLOT_BYTES as u64)?;
        self.mended(slot, |slot| {
            let (body, checksum) = slot.split_at(SLOT_BYTES - CHECKSUM_BYTES);
            xxh3_128(body).to_le_bytes() == checksum
        })
    }

    fn sound_page(&mut self, tree: Tree) -> Option<Vec<u8>> {
        let order = tree.page >> 59;
        let region = (tree.page >> 20) % PAGES_PER_REGION;
        let index = tree.page % (PAGES_PER_REGION >> order).max(1);
        let first = 1 + region * PAGES_PER_REGION + (index << order);
        let bytes = self.read(first * PAGE_BYTES, PAGE_BYTES << order)?;
        self.mended(bytes, |bytes| {
            Page { bytes, tree }.used().is_some_and(|used| xxh3_128(used) == tree.checksum)
        })
    }

    fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        if offset + length > self.file.metadata().ok()?.len() {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    /// The bytes, if they are sound or one bit away from that.
    fn mended(&mut self, mut bytes: Vec<u8>, is_sound: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        if is_sound(&bytes) {
            return Some(bytes);
        }
        self.mendings_left = self.mendings_left.checked_sub(1)?;
        let bits = if bytes.len() <= MAX_MENDED_BYTES { 8 * bytes.len() } else { 0 };
        for bit in 0..bits {
            bytes[bit / 8] ^= 1 << (bit % 8);
            if is_sound(&bytes) {
                return Some(bytes);
            }
            bytes[bit / 8] ^= 1 << (bit % 8);
        }
        None
    }
}

impl Tree {
    /// From a page's number and its checksum.
    fn root_at(bytes: &[u8], offset: usize) -> Option<Self> {
        let page = u64::from_le_bytes(array_at(bytes, offset)?);
        let checksum = u128::from_le_bytes(array_at(bytes, offset + 8)?);
        Some(Self { page, checksum, key_bytes: None, value_bytes: None })
    }

    /// From a row of the list of tables. Each of its optional fields follows a byte that says if it is there.
    fn of_table(definition: &[u8]) -> Option<Self> {
        let has = |offset: usize| definition.get(offset - 1).is_some_and(|flag| *flag != 0);
        let width = |offset| offset_at(definition, offset).filter(|_| has(offset));
        let root = Self::root_at(definition, 10).filter(|_| has(10))?;
        Some(Self { key_bytes: width(43), value_bytes: width(48), ..root })
    }
}

/// It starts with its kind and the number of its keys.
///
/// A leaf then has where each key ends, where each value ends, the keys and the values. A branch has one child more
/// than keys: their checksums, their numbers, where each key ends, and the keys. Ends are left out for a fixed width.
struct Page<'a> {
    bytes: &'a [u8],
    tree: Tree,
}

impl<'a> Page<'a> {
    fn keys(&self) -> usize {
        array_at(self.bytes, 2).map_or(0, u16::from_le_bytes).into()
    }

    /// The part that the checksum covers.
    fn used(&self) -> Option<&'a [u8]> {
        let keys = self.keys();
        let last = keys.checked_sub(1)?;
        let ends = 8 + (keys + 1) * (CHECKSUM_BYTES + 8);
        let end = match (self.bytes[0], self.tree.key_bytes) {
            (LEAF, _) => self.value_start(keys)?,
            (BRANCH, Some(width)) => ends + width * keys,
            (BRANCH, None) => offset_at(self.bytes, ends + 4 * last)?,
            _ => return None,
        };
        self.bytes.get(..end)
    }

    fn child(&self, index: usize) -> Option<Tree> {
        let children = self.keys() + 1;
        let checksum = u128::from_le_bytes(array_at(self.bytes, 8 + CHECKSUM_BYTES * index)?);
        let page = u64::from_le_bytes(array_at(self.bytes, 8 + CHECKSUM_BYTES * children + 8 * index)?);
        (index < children).then_some(Tree { page, checksum, ..self.tree })
    }

    fn row(&self, index: usize) -> Option<(&'a [u8], &'a [u8])> {
        if index >= self.keys() {
            return None;
        }
        let key = self.bytes.get(self.key_start(index)?..self.key_start(index + 1)?)?;
        let value = self.bytes.get(self.value_start(index)?..self.value_start(index + 1)?)?;
        Some((key, value))
    }

    fn bytes_of_ends(&self, width: Option<usize>) -> usize {
        if width.is_some() { 0 } else { 4 * self.keys() }
    }

    fn key_start(&self, index: usize) -> Option<usize> {
        let first = 4 + self.bytes_of_ends(self.tree.key_bytes) + self.bytes_of_ends(self.tree.value_bytes);
        self.start_of(index, first, self.tree.key_bytes, 4)
    }

    fn value_start(&self, index: usize) -> Option<usize> {
        let ends = 4 + self.bytes_of_ends(self.tree.key_bytes);
        self.start_of(index, self.key_start(self.keys())?, self.tree.value_bytes, ends)
    }

    /// In a run of keys or values that begins at `first`, and whose ends are listed at `ends`.
    fn start_of(&self, index: usize, first: usize, width: Option<usize>, ends: usize) -> Option<usize> {
        match width {
            Some(width) => Some(first + width * index),
            None if index == 0 => Some(first),
            None => offset_at(self.bytes, ends + 4 * (index - 1)),
        }
    }
}

fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn offset_at(bytes: &[u8], offset: usize) -> Option<usize> {
    array_at(bytes, offset).map(|offset| u32::from_le_bytes(offset) as usize)
}
