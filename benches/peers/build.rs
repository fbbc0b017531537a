//! Builds the library that slows each sync down.

fn main() {
    let library = std::env::var("OUT_DIR").expect("Cargo sets it") + "/slow_sync.so";
    let mut compiler = cc::Build::new().get_compiler().to_command();
    compiler.args(["-shared", "-o", &library, "src/slow_sync.c"]);
    assert!(compiler.status().expect("a C compiler").success());
    println!("cargo::rustc-env=SLOW_SYNC_LIBRARY={library}");
    println!("cargo::rerun-if-changed=src/slow_sync.c");
}
