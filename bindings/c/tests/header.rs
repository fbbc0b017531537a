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
    let respace = |line: &str| match line.trim_start().starts_with(['/', '*', '#']) {
        true => format!("{line}\n"),
        false => {
            let line = line.replace("const const char* *", "const char *const *");
            line.replace("** ", " **").replace("* ", " *") + "\n"
        }
    };
    let generated = String::from_iter(str::from_utf8(&bytes).unwrap().lines().map(respace));
    if env::var_os("WRITE_HEADER").is_some() {
        fs::write(HEADER, &generated).unwrap();
    }
    assert!(fs::read_to_string(HEADER).unwrap() == generated, "run `make header`");
}
