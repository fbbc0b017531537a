//! Content codings, and bodies that would take too much memory.

use std::io::Write;

use axum::body::Body;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use futures_util::stream;

use super::site::{Site, post, status};

pub const CODINGS: [&str; 5] = ["gzip", "deflate", "br", "zstd", "zstd, GZIP"];

/// Brotli and Zstandard store it as it is, the latter in two frames.
pub fn encode(codings: &str, plain: &[u8]) -> Vec<u8> {
    let little = |number: usize| number.to_le_bytes()[..3].to_vec();
    codings.split(", ").fold(plain.to_vec(), |bytes, coding| match coding {
        "deflate" => {
            let mut encoder = ZlibEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(&bytes).and_then(|()| encoder.finish()).unwrap()
        }
        "br" => [little(0x80_000b | (bytes.len() - 1) << 7), bytes, vec![3]].concat(),
        "zstd" => bytes
            .chunks(bytes.len().div_ceil(2))
            .flat_map(|half| {
                [zstd_header(0x50), little(half.len() << 3 | 1), half.to_vec()].concat()
            })
            .collect(),
        _ => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(&bytes).and_then(|()| encoder.finish()).unwrap()
        }
    })
}

fn zstd_header(window: u8) -> Vec<u8> {
    vec![0x28, 0xb5, 0x2f, 0xfd, 0, window]
}

#[tokio::test]
async fn a_coding_is_no_part_of_the_intent_but_all_that_is_under_it_is() {
    let site = Site::answering(|_| status(200));
    let json = || post("/a").header("content-type", "application/json");
    assert_eq!(site.send(json(), r#"{"a":1,"b":2}"#).await.gist(), "200 first");
    for coding in CODINGS {
        let (same, other) =
            (encode(coding, br#"{"b":2, "a":1}"#), encode(coding, br#"{"b":2, "a":7}"#));
        let cut_short = same[..same.len() - 2].to_vec();
        for (body, gist) in
            [(same, "200 replay"), (other, "422 mismatch"), (cut_short, "422 mismatch")]
        {
            assert_eq!(
                site.send(json().header("content-encoding", coding), body).await.gist(),
                gist,
                "{coding}"
            );
        }
    }
    assert_eq!(
        site.send(json().header("content-encoding", "secret"), r#"{"a":1,"b":2}"#).await.gist(),
        "422 mismatch"
    );
    assert_eq!(site.calls_and_receipts(), (1, 1));
}

#[tokio::test]
async fn oversized_deeply_nested_and_highly_compressed_bodies_are_refused() {
    let site = Site::answering(|_| status(200));
    let gibibyte = encode("gzip", &vec![0; 2 << 20]).repeat(500);
    let zstd =
        |window| [zstd_header(window), [2, 0, 0x10, 0].repeat(100_000), vec![1, 0, 0]].concat();
    for (coding, body) in [
        ("gzip, gzip", encode("gzip", &gibibyte)),
        ("gzip", gibibyte),
        ("gzip, gzip, gzip", encode("gzip, gzip, gzip", b"1")),
        ("deflate", encode("deflate", &vec![0; 2 << 20])),
        ("br", include_bytes!("gibibyte-of-zeros.br").to_vec()),
        ("zstd", zstd(0x50)),
        ("zstd", zstd(0xa8)),
        ("identity", b"[".repeat(500_000)),
        ("identity", [br#"{"a":"#.repeat(200), b"1".to_vec(), b"}".repeat(200)].concat()),
        ("gzip", encode("gzip", &b"[".repeat(500_000))),
    ] {
        assert!(body.len() <= 1 << 20);
        let request = post("/a")
            .header("content-type", "application/json")
            .header("content-encoding", coding);
        assert_eq!(site.send(request, body).await.gist(), "413 too-large", "{coding}");
    }
    let endless = Body::from_stream(stream::repeat_with(|| std::io::Result::Ok(vec![0; 4096])));
    assert_eq!(site.send(post("/a"), endless).await.gist(), "413 too-large");
    assert_eq!(site.calls_and_receipts(), (0, 0));

    let countless = || post("/a").header("content-type", "application/x-www-form-urlencoded");
    for gist in ["200 first", "200 replay"] {
        assert_eq!(site.send(countless(), b"a&".repeat(500_000)).await.gist(), gist);
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "starts its own program, which an emulator cannot"]
fn they_are_refused_under_a_memory_cap() {
    let script = "ulimit -d 100000 && exec \"$0\" highly_compressed_bodies";
    let ran = std::process::Command::new("sh")
        .args(["-c", script])
        .arg(std::env::current_exe().unwrap())
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&ran.stdout).contains("ok. 1 passed"), "{ran:?}");
}
