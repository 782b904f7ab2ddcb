fn main() {
    // The demo embeds these files, and cargo would not otherwise notice a new one.
    println!("cargo::rerun-if-changed=examples");
}
