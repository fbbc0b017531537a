//! Decodes content codings, in bounded memory.

use std::io;
use std::io::{BufRead, BufReader, ErrorKind, Read};

use brotli_decompressor::{BrotliDecoderParameter, Decompressor};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};
use http::{HeaderMap, HeaderName};
use ruzstd::decoding::errors::FrameDecoderError;
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// The most codings that a request's body may have. Each needs a window of memory, and multiplies
/// the work.
pub(super) const MAX_CODINGS: usize = 2;
/// The most that RFC 9659 lets a sender use.
const MAX_ZSTD_WINDOW: u64 = 8 << 20;

type Source<'a> = Box<dyn BufRead + Send + 'a>;

/// A message's content codings in lower case, in the order that they were applied.
pub(super) fn of(headers: &HeaderMap) -> Vec<String> {
    list(headers, CONTENT_ENCODING).filter(|coding| coding != "identity").collect()
}

/// Whether a request accepts this coding. One without `Accept-Encoding`, as curl sends by default,
/// is taken to accept none.
pub(super) fn is_accepted(request: &HeaderMap, coding: &str) -> bool {
    let accepts = |name: &str| {
        list(request, ACCEPT_ENCODING).find_map(|item| {
            let (named, weight) = item.split_once(";q=").unwrap_or((&item, "1"));
            (named == name).then(|| weight.parse::<f32>().is_ok_and(|weight| weight > 0.0))
        })
    };
    // An entry for the coding itself overrides `*`, even if its weight is 0.
    accepts(coding).or_else(|| accepts("*")).unwrap_or(false)
}

/// The items of a comma-separated header, in lower case and without spaces.
pub(super) fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let items = headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    items
        .map(|item| String::from_utf8_lossy(item).to_ascii_lowercase().replace([' ', '\t'], ""))
        .filter(|item| !item.is_empty())
}

/// `None` if a coding is unknown. What would take too much memory fails with [`ErrorKind::FileTooLarge`], as does a
/// layer that decodes to more than `max_bytes`.
pub(super) fn decoder<'a>(
    codings: &[String],
    coded: impl BufRead + Send + 'a,
    max_bytes: u64,
) -> Option<Source<'a>> {
    // The coding that was applied last is decoded first.
    codings.iter().rev().try_fold(Box::new(coded) as Source<'a>, |source, coding| {
        let decoded: Box<dyn Read + Send + 'a> = match coding.as_str() {
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(source)),
            "deflate" => Box::new(ZlibDecoder::new(source)),
            "br" => {
                let mut brotli = Decompressor::new(source, 4096);
                // The large-window extension is no part of the `br` coding, and would let a sender
                // ask for a window of 1 GiB.
                brotli.set_parameter(BrotliDecoderParameter::BROTLI_DECODER_PARAM_LARGE_WINDOW, 0);
                Box::new(brotli)
            }
            "zstd" => {
                let mut frame = FrameDecoder::new();
                frame.set_max_window_size(MAX_ZSTD_WINDOW);
                Box::new(Zstd { source, frame })
            }
            _ => return None,
        };
        // Bound every layer. An outer layer can be huge although the final output is small.
        Some(Box::new(BufReader::new(Bounded { decoded, left: max_bytes })) as Source<'a>)
    })
}

/// Fails once more than `left` bytes have been read, where `Read::take` would silently truncate.
struct Bounded<R> {
    decoded: R,
    left: u64,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.decoded.read(buffer)?;
        self.left = self.left.checked_sub(read as u64).ok_or(ErrorKind::FileTooLarge)?;
        Ok(read)
    }
}

/// Decodes every frame of a zstd stream. The crate's own reader stops after the first, so bodies
/// that differ in a later frame would have the same fingerprint.
struct Zstd<'a> {
    source: Source<'a>,
    frame: FrameDecoder,
}

impl Read for Zstd<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            // Decode one block at a time, so that little output is buffered before its size is
            // checked.
            let step = match self.frame.is_finished() {
                true if self.source.fill_buf()?.is_empty() => return Ok(0),
                true => self.frame.reset(&mut self.source),
                false => self
                    .frame
                    .decode_blocks(&mut self.source, BlockDecodingStrategy::UptoBlocks(1))
                    .map(drop),
            };
            step.map_err(|error| match error {
                FrameDecoderError::WindowSizeTooBig { .. } => ErrorKind::FileTooLarge.into(),
                error => io::Error::other(error),
            })?;
        }
        self.frame.read(buffer)
    }
}
