//! The header is kept in the repository, so that building the library needs no cbindgen.

use std::{env, fs};

const HEADER: &str = "include/counterfoil.h";

#[test]
fn the_header_is_what_cbindgen_generates() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate();
    let mut bytes = Vec::new();
    bindings.unwrap().write(&mut bytes);
    // cbindgen takes a renamed pointer for a plain name, so it misplaces the space and the `const`.
    let generated = String::from_utf8(bytes).unwrap();
    let generated = generated.replace("const const char* *", "const char *const *");
    let generated = [
        "char",
        "void",
        "cf_tx",
        "cf_store",
        "cf_snapshot",
        "cf_operation",
        "cf_range",
        "cf_claim",
    ]
    .iter()
    .fold(generated, |text, name| text.replace(&format!("{name}* "), &format!("{name} *")));
    if env::var_os("WRITE_HEADER").is_some() {
        fs::write(HEADER, &generated).unwrap();
    }
    assert!(fs::read_to_string(HEADER).unwrap() == generated, "run `make header`");
}
