//! Data that earlier releases wrote still opens, and backup files that are not whole are refused.

use std::fs;

use stook_core::{Bundles, Group, GroupSpec, Resources, Selector, Shape, limits};
use stook_store::{Backup, Batch, Location, Options, Store};

use crate::{lead, refusal, reload, sample};

pub const BACKUP: &[u8] = include_bytes!("../samples/format-1.backup");

#[test]
fn the_data_folder_and_backup_of_each_format_open() {
    for (format, expected) in [(1, sample::format_1()), (2, sample::format_2())] {
        let (sample, folder) = (format!("tests/samples/format-{format}"), tempfile::tempdir().unwrap());
        fs::copy(format!("{sample}/stook.redb"), folder.path().join("stook.redb")).unwrap();
        let found = reload(&Location::Folder(folder.path().into()), &Options::default());
        let backup = Backup::read(fs::read(format!("{sample}.backup")).unwrap(), "the sample").unwrap();
        assert_eq!((found.revision, &found.history), (15, &expected.history));
        assert_eq!(found.records, sample::records(&expected));
        assert_eq!(found.cluster_id, backup.contents().cluster_id);
    }
}

/// As `kill -9` leaves it, with the last commit only in the journal. That file is mostly blanks, so it is kept packed.
#[test]
fn a_data_folder_with_a_journal_opens() {
    let (sample, folder) = ("tests/samples/format-2-killed", tempfile::tempdir().unwrap());
    for name in ["stook.redb", "stook.journal"] {
        let packed = fs::read(format!("{sample}/{name}.lz4")).unwrap();
        fs::write(folder.path().join(name), lz4_flex::block::decompress_size_prepended(&packed).unwrap()).unwrap();
    }
    let found = reload(&Location::Folder(folder.path().into()), &Options::default());
    assert_eq!((found.revision, found.records), (15, sample::records(&sample::format_1())));
}

#[test]
fn a_backup_that_is_cut_or_changed_is_refused() {
    const HEADER: usize = "stook backup\n".len() + 8;
    assert_eq!(refusal(Backup::read(&b"nodes: []"[..], "x")), "x is not a stook backup");
    for length in HEADER - 8..BACKUP.len() {
        assert!(refusal(Backup::read(&BACKUP[..length], "x")).contains("cut short"), "{length}");
    }
    for position in HEADER..BACKUP.len() {
        let mut changed = BACKUP.to_vec();
        changed[position] ^= 1;
        assert!(refusal(Backup::read(changed, "x")).contains("damaged"), "{position}");
    }
    let mut newer = BACKUP.to_vec();
    newer[HEADER + 4] = 200;
    assert!(refusal(Backup::read(newer, "x")).starts_with("x has format 200"));
}

/// For a new format, run this once with a new name and new values. Samples of earlier formats stay as they are.
#[test]
#[ignore = "writes a sample"]
fn write_a_sample() {
    let name = std::env::var("SAMPLE").expect("SAMPLE names the files to write, as in tests/samples/format-3");
    let store = Store::open(&Location::Folder(name.clone().into()), Options::default()).unwrap();
    let mut term = lead(&store);
    assert_eq!(term.contents.revision, 0, "{name} exists");
    term.session.commit(&sample::format_2()).unwrap();
    store.backup(&mut fs::File::create(format!("{name}.backup")).unwrap()).unwrap();
}

#[test]
#[ignore = "writes a sample"]
fn write_a_killed_sample() {
    let name = std::env::var("SAMPLE").expect("SAMPLE names the folder to write, as in tests/samples/format-3-killed");
    let folder = tempfile::tempdir().unwrap();
    let mut term = lead(&Store::open(&Location::Folder(folder.path().into()), Options::default()).unwrap());
    [Batch::default(), sample::format_1()].iter().for_each(|batch| term.session.commit(batch).unwrap());
    fs::create_dir(&name).unwrap();
    for file in ["stook.redb", "stook.journal"] {
        let packed = lz4_flex::block::compress_prepend_size(&fs::read(folder.path().join(file)).unwrap());
        fs::write(format!("{name}/{file}.lz4"), packed).unwrap();
    }
}

#[test]
fn a_job_with_the_longest_selector_reads_back() {
    let rules = (0..limits::RULES_PER_SELECTOR).map(|rule| (format!("label-{rule}"), "yes"));
    let mut bundles = Bundles::default();
    bundles
        .push(Shape::new(Resources::parse([("CPU", "1")]).unwrap(), Selector::parse(rules).unwrap()).unwrap(), 1)
        .unwrap();
    let spec = GroupSpec::new(bundles).on_runners(&"ann".into(), &"".into()).into();
    let batch = sample::batch(1, [sample::put(Group { spec, ..sample::group(1, 1) })]);
    let folder = tempfile::tempdir().unwrap();
    let (location, options) = (Location::Folder(folder.path().into()), Options::default());
    lead(&Store::open(&location, options.clone()).unwrap()).session.commit(&batch).unwrap();
    assert_eq!(reload(&location, &options).records, sample::records(&batch));
}
