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
