use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // The Python servers read the same files.
    let protos = "../../src/servemark/catalog/protocols/proto";
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    for (name, with_server) in [("clustering", true), ("inference", false)] {
        println!("cargo::rerun-if-changed={protos}/{name}.proto");
        let descriptors = protox::compile([format!("{name}.proto")], [protos])?;
        std::fs::write(out.join(format!("{name}.bin")), descriptors.encode_to_vec())?;
        let builder = tonic_prost_build::configure().build_client(false);
        builder.build_server(with_server).compile_fds(descriptors)?;
    }
    Ok(())
}
