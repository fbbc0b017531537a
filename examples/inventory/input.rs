//! Reads lines as a stream, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::anyhow;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::request::{Invalid, Request};

/// Room for the largest payload, and as much again for its spelling.
const MAX_LINE_BYTES: usize = 2 << 20;
const BUFFER_BYTES: usize = 1 << 20;
const GROUP_LINES: usize = 2048;
const GROUP_BYTES: usize = 4 << 20;

pub struct Parsed {
    pub line: u64,
    pub request: Result<Request, Invalid>,
}

pub struct Input {
    reader: BufReader<Box<dyn Read>>,
    /// A pipe or a terminal, whose next line may be a long time coming.
    may_block: bool,
    line: Vec<u8>,
    line_number: u64,
}

enum Line<'a> {
    Text(&'a [u8]),
    TooLong,
}

impl Input {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (source, may_block): (Box<dyn Read>, _) = if path == Path::new("-") {
            (Box::new(io::stdin()), true)
        } else {
            let file = File::open(path)?;
            let kind = file.metadata()?.file_type();
            if kind.is_dir() {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            (Box::new(file), !kind.is_file())
        };
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build_with_buffer(source, vec![0; BUFFER_BYTES])?;
        let reader = BufReader::with_capacity(BUFFER_BYTES, Box::new(text) as _);
        Ok(Self { reader, may_block, line: Vec::new(), line_number: 0 })
    }

    /// Waits for one line, and takes those behind it that need no waiting.
    pub fn next_group(
        &mut self,
        parse: impl Fn(&[u8]) -> Result<Request, Invalid>,
    ) -> io::Result<Option<Vec<Parsed>>> {
        let (mut group, mut bytes) = (Vec::new(), 0);
        while group.is_empty()
            || (self.is_ready() && group.len() < GROUP_LINES && bytes < GROUP_BYTES)
        {
            let request = match self.next_line()? {
                None => break,
                Some(Line::Text([])) => continue,
                Some(Line::Text(text)) => {
                    bytes += text.len();
                    parse(text)
                }
                Some(Line::TooLong) => {
                    let error =
                        anyhow!("the line is too long: the limit is {MAX_LINE_BYTES} bytes");
                    Err(Invalid { id: None, error })
                }
            };
            group.push(Parsed { line: self.line_number, request });
        }
        Ok((!group.is_empty()).then_some(group))
    }

    /// Whether the next line can be read without waiting for the sender.
    fn is_ready(&self) -> bool {
        !self.may_block || self.reader.buffer().contains(&b'\n')
    }

    /// The next line, without the white space around it.
    fn next_line(&mut self) -> io::Result<Option<Line<'_>>> {
        self.line.clear();
        let mut bounded = (&mut self.reader).take(MAX_LINE_BYTES as u64 + 1);
        if bounded.read_until(b'\n', &mut self.line)? == 0 {
            return Ok(None);
        }
        self.line_number += 1;
        if self.line.len() > MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
            self.reader.skip_until(b'\n')?;
            return Ok(Some(Line::TooLong));
        }
        // Files that were joined end to end have a byte order mark at each seam.
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        Ok(Some(Line::Text(line.trim_ascii())))
    }
}
