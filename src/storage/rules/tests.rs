use std::{fs, io};

use flate2::read::GzDecoder;

use super::*;
use crate::{
    engine::rules::{Files, Loader, Options},
    storage::StateFolder,
};

const SHOP: &str = "domain: shop\ndescriptors: [{key: user}]\n---\ndomain: blog\n";

fn open(folder: &Path) -> (Storage, RuleStorage) {
    let storage = Storage { folder: Some(StateFolder::open(folder).unwrap().into()), redis: None };
    let rules = RuleStorage::open(&storage, Path::new("elsewhere")).unwrap();
    (storage, rules)
}

fn in_force(files: &[(&str, &str)]) -> LastGood {
    let mut loader = Loader::new(Options::default());
    loader.load(&Files::of(files));
    loader.last_good().clone()
}

/// Each domain with the path and the text of its file.
fn texts(last_good: &LastGood) -> Vec<[&str; 3]> {
    let all = last_good.iter().flat_map(|(domain, files)| files.iter().map(move |file| (domain, file)));
    all.map(|(domain, file)| {
        [domain, file.path.whole.to_str().unwrap(), str::from_utf8(file.contents().unwrap()).unwrap()]
    })
    .collect()
}

#[tokio::test]
async fn the_folder_has_each_file_once_and_forgets_a_domain_that_is_removed() {
    let folder = tempfile::tempdir().unwrap();
    let (_storage, mut rules) = open(folder.path());
    for files in [&[("a/shop.yaml", SHOP), ("ads.yaml", "domain: ads")][..], &[("a/shop.yaml", SHOP)]] {
        rules.follow(in_force(files), &[]).await.unwrap();
        rules.save_in_folder().await.unwrap();
        assert_eq!(rules.read_folder().await.unwrap().len(), files.len());
    }
    let restored = rules.restore(rules.read_folder().await.unwrap());
    assert_eq!(texts(&restored), ["blog", "shop"].map(|domain| [domain, "elsewhere/a/shop.yaml", SHOP]));
}

#[test]
fn the_rules_that_were_loaded_last_count_and_a_damaged_record_is_left_out() {
    let record = |time, text| {
        let files = in_force(&[("d.yaml", text)]).into_values().next().unwrap();
        Record::pack(Moment(time), vec!["d".into()], &files).unwrap()
    };
    let damaged = Record::stored(Moment(9), record(9, "domain: d # cut").packed[..30].to_vec());
    let records = vec![record(2, "domain: d # new"), damaged, record(1, "domain: d # old")];
    let restored = RuleStorage::open(&Storage::default(), Path::new("")).unwrap().restore(records);
    assert_eq!(texts(&restored), [["d", "d.yaml", "domain: d # new"]]);
}

#[tokio::test]
async fn version_1_opens() {
    let folder = tempfile::tempdir().unwrap();
    let fixture = include_bytes!("../../../tests/fixtures/rules-v1.redb.gz");
    let mut file = fs::File::create(folder.path().join(FORMAT.name)).unwrap();
    io::copy(&mut GzDecoder::new(&fixture[..]), &mut file).unwrap();
    let (_storage, mut rules) = open(folder.path());
    let restored = rules.restore(rules.read_folder().await.unwrap());
    assert_eq!(texts(&restored), ["blog", "shop"].map(|domain| [domain, "elsewhere/a/shop.yaml", SHOP]));
}
