use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // The Python servers read the same file.
    let protos = "../../src/servemark/protos";
    println!("cargo::rerun-if-changed={protos}/clustering.proto");
    let descriptors = protox::compile(["clustering.proto"], [protos])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("clustering.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure().build_client(false).compile_fds(descriptors)?;
    Ok(())
}
