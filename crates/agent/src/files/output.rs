//! What another program prints, in a fixed amount of memory however much that is.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, PipeReader, Read},
    os::fd::AsRawFd,
    sync::{Arc, Mutex},
    thread,
};

use rustix::event::{PollFd, PollFlags, poll};

/// Bytes kept at each end of the output. Some programs give their reason first, and some last.
const KEPT_BYTES: usize = 300;
const PIPE_BYTES: usize = 64 << 10;

pub struct Output(Arc<Shared>);

struct Shared {
    pipe: PipeReader,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    is_cut: bool,
}

impl Output {
    /// Returns the file for the program to write to. A thread reads it while any process has it open.
    pub fn capture() -> io::Result<(Self, File)> {
        let (pipe, _writer) = io::pipe()?;
        // The program's end can read too, so it gets no SIGPIPE if it outlives this process.
        let theirs =
            File::options().read(true).write(true).open(format!("/proc/self/fd/{}", pipe.as_raw_fd()))?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let shared = Arc::new(Shared { pipe, kept: Mutex::default() });
        let reader = shared.clone();
        thread::Builder::new().name("output".to_owned()).spawn(move || {
            while reader.read_once() {
                let _ = poll(&mut [PollFd::new(&reader.pipe, PollFlags::IN)], None);
            }
        })?;
        Ok((Self(shared), theirs))
    }

    /// What has been written so far, on one line. It does not wait for a daemon that the program left behind.
    pub fn text(&self) -> String {
        self.0.read_once();
        let Ok(mut kept) = self.0.kept.lock() else { return String::new() };
        let Kept { head, tail, is_cut } = &mut *kept;
        let (mut head, mut tail, mut gap) = (head.as_slice(), &*tail.make_contiguous(), "");
        if *is_cut {
            head = head.iter().rposition(u8::is_ascii_whitespace).map_or(head, |end| &head[..end]);
            tail = tail.iter().position(u8::is_ascii_whitespace).map_or(tail, |start| &tail[start..]);
            gap = " ... ";
        }
        let bytes = [head, gap.as_bytes(), tail].concat();
        String::from_utf8_lossy(&bytes).split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl Shared {
    /// Empties the pipe. Returns false once no writer is left.
    fn read_once(&self) -> bool {
        let (Ok(mut kept), mut buffer) = (self.kept.lock(), vec![0; PIPE_BYTES]) else { return false };
        let count = match (&self.pipe).read(&mut buffer) {
            Ok(count) => count,
            Err(cause) => {
                return matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted);
            }
        };
        let (head, rest) = buffer[..count].split_at(count.min(KEPT_BYTES - kept.head.len()));
        kept.head.extend(head);
        kept.tail.extend(rest);
        let excess = kept.tail.len().saturating_sub(KEPT_BYTES);
        kept.tail.drain(..excess);
        kept.is_cut |= excess > 0;
        count > 0
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_long_output_keeps_whole_words_of_its_beginning_and_its_end() {
        let (output, mut file) = Output::capture().unwrap();
        write!(file, "first\n{}last\n", "chatter ".repeat(500_000)).unwrap();
        let text = output.text();
        let mut words: Vec<&str> = text.split(' ').collect();
        assert!(text.len() < 3 * KEPT_BYTES, "{text}");
        words.dedup();
        assert_eq!(words, ["first", "chatter", "...", "chatter", "last"]);
    }
}
