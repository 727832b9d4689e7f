//! Links each kernel with its architecture's script, and gives it a build id.

fn main() {
    let variable = |name| std::env::var(name).expect("cargo sets it");
    let script = format!(
        "{}/src/{}/link.ld",
        variable("CARGO_MANIFEST_DIR"),
        variable("CARGO_CFG_TARGET_ARCH")
    );
    println!("cargo::rerun-if-changed={script}");
    println!("cargo::rustc-link-arg=--script={script}");
    println!("cargo::rustc-link-arg=--build-id=sha1");
}
