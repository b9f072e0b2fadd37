use std::fs;

use redb::{ReadableTable, TableDefinition};

use super::*;

const ROWS: TableDefinition<&str, u64> = TableDefinition::new("rows");
const FIRST: FileFormat = FileFormat { name: "test.redb", version: 1, tables: &[&ROWS], upgrade: None };
const SECOND: FileFormat = FileFormat {
    version: 2,
    upgrade: Some(|transaction, from| {
        transaction.open_table(ROWS)?.insert("upgraded from", from)?;
        Ok(())
    }),
    ..FIRST
};

fn insert(file: &StateFile, key: &str, value: u64) -> anyhow::Result<()> {
    file.write(|transaction| Ok(transaction.open_table(ROWS)?.insert(key, value).map(drop)?))
}

fn rows(file: &StateFile) -> Vec<(String, u64)> {
    let read = file.read(|transaction| {
        let mut rows = Vec::new();
        for row in transaction.open_table(ROWS)?.iter()? {
            let (key, value) = row?;
            rows.push((key.value().to_owned(), value.value()));
        }
        Ok(rows)
    });
    read.unwrap()
}

#[test]
fn the_first_write_makes_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = StateFile::open(Some(folder.path()), &FIRST).unwrap();
    assert!(rows(&file).is_empty() && !folder.path().join(FIRST.name).exists());
    insert(&file, "a", 1).unwrap();
    drop(file);
    assert_eq!(rows(&StateFile::open(Some(folder.path()), &FIRST).unwrap()), [("a".to_owned(), 1)]);
}

#[test]
fn an_earlier_version_is_upgraded_and_a_later_one_is_refused_and_kept() {
    let folder = tempfile::tempdir().unwrap();
    let open = |format| StateFile::open(Some(folder.path()), format);
    insert(&open(&FIRST).unwrap(), "a", 7).unwrap();
    let upgraded = [("a".to_owned(), 7), ("upgraded from".to_owned(), 1)];
    assert_eq!(rows(&open(&SECOND).unwrap()), upgraded);
    let error = open(&FIRST).err().unwrap();
    assert!(format!("{error:#}").contains("later release"), "{error:#}");
    assert_eq!(rows(&open(&SECOND).unwrap()), upgraded);
}

#[test]
fn a_write_that_fails_or_panics_loses_nothing_in_memory_or_on_disk() {
    let folder = tempfile::tempdir().unwrap();
    for folder in [None, Some(folder.path())] {
        let file = StateFile::open(folder, &FIRST).unwrap();
        insert(&file, "a", 1).unwrap();
        assert!(file.write::<()>(|_| bail!("refused")).is_err());
        assert!(file.write::<()>(|_| panic!("a bug")).is_err());
        insert(&file, "b", 2).unwrap();
        assert_eq!(rows(&file).len(), 2);
    }
}

#[test]
fn a_file_that_cannot_be_written_is_read_as_a_crash_left_it_and_written_when_it_can_be() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(FIRST.name);
    // Its lock keeps other writers out, which needs no privileges.
    let holder = StateFile::open(Some(folder.path()), &FIRST).unwrap();
    insert(&holder, "a", 1).unwrap();
    let before = fs::read(&path).unwrap();
    let file = StateFile::open(Some(folder.path()), &FIRST).unwrap();
    assert!(insert(&file, "b", 2).is_err());
    assert_eq!(rows(&file), [("a".to_owned(), 1)]);
    assert!(fs::read(&path).unwrap() == before);

    drop(holder);
    insert(&file, "b", 2).unwrap();
    assert_eq!(rows(&file).len(), 2);
}

/// The bytes of a file with so many rows, as a crash leaves it.
fn file_with(count: u64) -> (Vec<u8>, Vec<(String, u64)>) {
    let folder = tempfile::tempdir().unwrap();
    let file = StateFile::open(Some(folder.path()), &FIRST).unwrap();
    let written = file.write(|transaction| {
        let mut table = transaction.open_table(ROWS)?;
        for number in 0..count {
            table.insert(&*format!("caller {number:040}"), number)?;
        }
        Ok(())
    });
    written.unwrap();
    (fs::read(folder.path().join(FIRST.name)).unwrap(), rows(&file))
}

/// What is read of these bytes, whether they were set aside, and whether the file says that it has lost rows.
fn open_damaged(bytes: &[u8]) -> (Vec<(String, u64)>, bool, bool) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(FIRST.name), bytes).unwrap();
    let kept = rows(&StateFile::open(Some(folder.path()), &FIRST).unwrap());
    let again = StateFile::open(Some(folder.path()), &FIRST).unwrap();
    assert_eq!(rows(&again), kept);
    (kept, folder.path().join("test.redb.damaged").exists(), again.lost_rows_at().unwrap().is_some())
}

#[test]
fn one_changed_bit_anywhere_costs_no_row() {
    let (whole, all) = file_with(3);
    let mut random = fastrand::Rng::with_seed(7);
    // The flag that says which commit is the last has no checksum.
    let mut in_use: Vec<_> = (0..whole.len()).filter(|at| whole[*at] != 0 && *at != 9).collect();
    in_use.retain(|at| at % 4_096 < 320);
    random.shuffle(&mut in_use);
    let mut noticed = 0;
    for at in in_use.into_iter().take(60) {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << random.u8(..8);
        let (kept, is_set_aside, has_lost_rows) = open_damaged(&bytes);
        assert_eq!((&kept, has_lost_rows), (&all, false), "byte {at}");
        noticed += usize::from(is_set_aside);
    }
    assert!(noticed > 10, "only {noticed} bits were in pages that are in use");
}

#[test]
fn a_zeroed_page_or_a_cut_costs_only_its_own_rows_and_never_in_silence() {
    let (whole, all) = file_with(300);
    let used_pages = whole.chunks(4_096).enumerate().filter(|(_, page)| page.iter().any(|byte| *byte != 0));
    let mut partly_kept = 0;
    for (number, _) in used_pages {
        let mut zeroed = whole.clone();
        zeroed[number * 4_096..][..4_096].fill(0);
        for bytes in [&zeroed[..], &whole[..number * 4_096 + 100]] {
            let (kept, is_set_aside, has_lost_rows) = open_damaged(bytes);
            assert!(kept.iter().all(|row| all.contains(row)), "page {number}");
            assert!(kept == all || is_set_aside && has_lost_rows, "page {number}");
            partly_kept += usize::from((200..300).contains(&kept.len()));
        }
    }
    assert!(partly_kept >= 4, "{partly_kept}");
}
