use std::{io::Write, os::fd::AsRawFd, thread};

use chipmedic_fuzz as fuzz;

use super::*;

#[test]
fn a_file_may_be_just_as_large_as_its_limit() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "x".repeat(4 << 20)).unwrap();
    assert_eq!(text(file.path()).unwrap().len(), 4 << 20);
    fs::write(&file, "x".repeat((4 << 20) + 1)).unwrap();
    assert!(matches!(text(file.path()), Err(Error::TooLarge { mib: 4 })));
}

#[test]
fn a_pipe_is_read_only_at_the_start_and_only_if_it_has_a_writer() {
    let dir = tempfile::tempdir().unwrap();
    let named = dir.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &named, Mode::RWXU).unwrap();
    assert!(matches!(text(&named), Err(Error::NotRegular)));

    let (reader, mut writer) = io::pipe().unwrap();
    let slow = thread::spawn(move || text_at_start(format!("/dev/fd/{}", reader.as_raw_fd()).as_ref()));
    // These outlast the other thread's patience with a pipe that has no writer.
    (0..2).for_each(|_| assert!(matches!(text_at_start(&named), Err(Error::NoWriter))));
    writer.write_all(b"late\r\n").unwrap();
    drop(writer);
    assert_eq!(slow.join().unwrap().unwrap(), "late\n");
    assert_eq!(text_at_start("/dev/null".as_ref()).unwrap(), "");
}

#[test]
fn fuzz_text_is_the_same_however_it_was_saved() {
    fuzz::cases(|rng| {
        let text = fuzz::text(rng).replace(['\0', '\r', '\u{1a}', '\u{feff}', '\u{200b}'], "");
        assert_eq!(decode(&fuzz::saved(&text, rng)).unwrap(), text);
    });
}

#[test]
fn fuzz_any_bytes_are_clean_text_or_are_refused_with_a_line() {
    fuzz::mutations(&["a = 1\r\n[é]\n"], |bytes| match decode(bytes) {
        Ok(text) => {
            assert!(!text.contains(['\0', '\r', '\u{feff}']) && decode(text.as_bytes()).unwrap() == text)
        }
        Err(error) => assert!(error.line().is_some_and(|line| line <= bytes.len())),
    });
}
