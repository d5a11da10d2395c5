//! Passes on where lb-userspace's build script has put the benchmark's driver.

fn main() {
    let driver = std::env::var("DEP_WEIR_BPF_DRIVER").expect("lb-userspace names the driver");
    println!("cargo::rustc-env=DRIVER_OBJECT={driver}");
}
