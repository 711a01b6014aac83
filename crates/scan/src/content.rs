//! Tells by its bytes what a file is. Its name says nothing.

use std::io::{self, ErrorKind, Read};

use encoding_rs::Encoding;
use memchr::{memchr, memmem};

/// The size of a tar header, the most that `identify` looks at.
const HEAD_SIZE: usize = 512;
const MAGIC_SIZE: usize = 8;
/// Fewer bytes than this are too few to judge as random.
const SAMPLE_MIN: usize = 48;

const GZIP: &[u8] = b"\x1f\x8b\x08";
const XZ: &[u8] = b"\xfd7zXZ\0";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const ZIP: &[u8] = b"PK\x03\x04";

/// How files begin that may hold a log, and that we cannot read.
const FOREIGN: [(&[u8], &str); 10] = [
    (b"LPKSHHRH", "a binary journal; try: journalctl --file FILE | chipmedic scan"),
    (b"BZh91AY", "compressed with bzip2; try: bzcat FILE | chipmedic scan"),
    (b"\x04\x22\x4d\x18", "compressed with lz4; try: lz4cat FILE | chipmedic scan"),
    (b"7z\xbc\xaf", "a 7z archive; unpack it first"),
    (b"Rar!\x1a", "a RAR archive; unpack it first"),
    (b"%PDF-", "a PDF; try: pdftotext FILE - | chipmedic scan"),
    (b"-----BEGIN PGP MESSAGE", "encrypted; decrypt it first"),
    (b"-----BEGIN AGE", "encrypted; decrypt it first"),
    (b"\xff\xfe\0\0", "in UTF-32; try: iconv -f UTF-32 FILE | chipmedic scan"),
    (b"\0\0\xfe\xff", "in UTF-32; try: iconv -f UTF-32 FILE | chipmedic scan"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Gzip,
    Xz,
    Zstd,
    Zip,
    Tar,
    Text,
    /// Text that begins with a byte-order mark.
    MarkedText,
    /// Such as a program or `wtmp`. Any text in it can still be searched.
    Binary,
    /// Such as an image, or an encrypted log. It may also be a log that merely begins with noise.
    Opaque,
    Unreadable(&'static str),
}

/// Reads as much as `identify` needs. A whole line of text is enough, since a pipe may then stay quiet.
pub fn head_of(raw: &mut dyn Read) -> io::Result<Vec<u8>> {
    let (mut head, mut filled) = (vec![0; HEAD_SIZE], 0);
    let is_line =
        |head: &[u8]| head.len() >= MAGIC_SIZE && head.contains(&b'\n') && !head.iter().any(is_control);
    while filled < HEAD_SIZE && !is_line(&head[..filled]) {
        match raw.read(&mut head[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    head.truncate(filled);
    Ok(head)
}

pub fn identify(head: &[u8]) -> Content {
    if let Some((_, what)) = FOREIGN.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Content::Unreadable(what);
    }
    match head {
        [0x1f, 0x8b, ..] => Content::Gzip,
        _ if head.starts_with(XZ) => Content::Xz,
        // The second form is a frame that holds no data, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Content::Zstd,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Content::Zip,
        _ if head.get(257..262) == Some(b"ustar") && head[..257].contains(&0) => Content::Tar,
        _ if Encoding::for_bom(head).is_some() => Content::MarkedText,
        _ if looks_random(head) => Content::Opaque,
        _ if is_base64(head) => Content::Unreadable("in base64; try: base64 -d FILE | chipmedic scan"),
        _ if has_controls(head) => Content::Binary,
        _ => Content::Text,
    }
}

/// Finds where text turns into a format that hides its lines, as after `cat kern.log kern.log.2.gz`.
pub fn packed_part(text: &[u8]) -> Option<(usize, &'static str)> {
    // All of these have NULs, which few logs do.
    let nul = memchr(0, text)?;
    let sample = &text[nul..text.len().min(nul + HEAD_SIZE)];
    let magics = [GZIP, XZ, ZSTD, ZIP, b"LPKSHHRH", b"N\0V\0R\0M\0", b"S\0X\0i\0d\0", b"N\0\0\0V\0\0\0R"];
    let first = magics.iter().filter_map(|magic| memmem::find(text, magic)).min();
    let at = first.or((sample.len() == HEAD_SIZE && looks_random(sample)).then_some(nul))?;
    Some((
        at,
        "it goes on in another format; scan joined files one by one, and UTF-16 only with its byte-order mark",
    ))
}

/// Finds base64 after an empty line, as under a mail's header. A PGP key looks the same, but hides no log.
pub fn base64_part(text: &[u8]) -> Option<(usize, &'static str)> {
    let paragraphs = ["\n\n", "\n\r\n"].map(|gap| memmem::find_iter(text, gap).map(|at| at + gap.len()));
    let first_line = |at: usize| text[at..].split(|byte| *byte == b'\n').next().unwrap_or_default();
    let at = paragraphs.into_iter().flatten().find(|at| is_base64(first_line(*at)))?;
    let is_key = memmem::find(text, b"-----BEGIN PGP").or(memmem::find(text, b"-----END PGP")).is_some();
    (!is_key).then_some((at, "it goes on in base64; decode that part first"))
}

/// Whether the text is base64, in which clouds give a console's output.
fn is_base64(head: &[u8]) -> bool {
    let line = head.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let kinds = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
    line.len() >= 64
        && head.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=\r\n".contains(byte))
        && kinds.iter().all(|is_kind| line.iter().any(is_kind))
}

fn is_control(byte: &u8) -> bool {
    matches!(byte, 0..=6 | 0x0e..=0x1a | 0x1c..=0x1f)
}

/// Whether control bytes are frequent. NULs do not count, since a crash leaves whole blocks of them in a log.
fn has_controls(bytes: &[u8]) -> bool {
    let controls = bytes.iter().filter(|byte| **byte != 0 && is_control(byte)).count();
    controls >= 3 && controls * 32 > bytes.iter().filter(|byte| **byte != 0).count()
}

/// Half of random bytes have the high bit, and few are NUL.
fn looks_random(bytes: &[u8]) -> bool {
    let share = |test: fn(&&u8) -> bool| bytes.iter().filter(test).count() * 100 / bytes.len();
    bytes.len() >= SAMPLE_MIN
        && has_controls(bytes)
        && share(|byte| **byte >= 0x80) >= 30
        && share(|byte| **byte == 0) <= 10
}

/// Finds where dmesg says that it was not allowed to read, as on one of the hosts that pdsh asked.
pub fn refusal(text: &[u8]) -> Option<(usize, &'static str)> {
    let at = memchr::memmem::find(text, b"read kernel buffer failed")?;
    Some((at, "dmesg could not read a kernel's log there; run it as root"))
}
