//! Answers `report`, and sends the files of its bundle in parts.

use std::{io, os::unix::fs::FileExt, rc::Rc, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::{net::UnixStream, task::spawn_blocking};

use super::protocol::{FilePart, Reply};
use crate::{
    evidence::{OUTPUT_BYTES_MAX, OutputFile, Recorder, ReportError},
    files::open_nonblocking,
};

const PART_BYTES: u64 = 192 << 10;

pub async fn answer(
    stream: &mut UnixStream,
    evidence: &Rc<Recorder>,
    node: &str,
    device: &str,
    with_files: bool,
) -> io::Result<()> {
    let (reply, files) = match evidence.report(node, device).await {
        Ok((report, files)) => (Reply::Report(report.into()), with_files.then_some(files)),
        Err(ReportError::Unknown(refusal)) => (Reply::Refused(refusal.to_string()), None),
        Err(cause) => (Reply::Failed(cause.to_string()), None),
    };
    reply.send(stream).await?;
    let Some(files) = files else { return Ok(()) };
    for file in files {
        if let Err(cause) = send_file(stream, &file).await {
            return Reply::Failed(format!("cannot send {}: {cause}", file.path.display())).send(stream).await;
        }
    }
    Reply::FilePart(None).send(stream).await
}

async fn send_file(stream: &mut UnixStream, output: &OutputFile) -> io::Result<()> {
    let (path, size) = (output.path.clone(), output.bytes.min(OUTPUT_BYTES_MAX));
    let (file, mut offset) = (Arc::new(spawn_blocking(move || open_nonblocking(&path)).await??), 0);
    loop {
        let (file, length) = (file.clone(), PART_BYTES.min(size - offset));
        let mut bytes = vec![0; length.try_into().unwrap_or_default()];
        let bytes = spawn_blocking(move || file.read_exact_at(&mut bytes, offset).map(|()| bytes)).await??;
        offset += length;
        let part = FilePart {
            name: output.name.clone(),
            base64: BASE64_STANDARD.encode(bytes),
            is_last: offset == size,
        };
        Reply::FilePart(Some(part)).send(stream).await?;
        if offset == size {
            return Ok(());
        }
    }
}
