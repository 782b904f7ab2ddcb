//! The compiled proto files, for reflection.

use std::sync::LazyLock;

use prost_reflect::DescriptorPool;

/// The encoded `FileDescriptorSet` of all proto files, with their comments and imports.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptor.bin"));

/// The descriptors of all proto files, decoded on first use.
pub static DESCRIPTOR_POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(FILE_DESCRIPTOR_SET).expect("the build script wrote a valid descriptor")
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_error_reason_has_a_comment_in_the_descriptor() {
        let reasons = DESCRIPTOR_POOL
            .get_enum_by_name("dsheval.v1.ErrorReason")
            .unwrap();
        let file = reasons.parent_file();
        let source_info = file.file_descriptor_proto().source_code_info.as_ref();
        let locations = &source_info.unwrap().location;

        for reason in reasons.values() {
            let location = locations
                .iter()
                .find(|location| location.path == reason.path());
            let comment = location.unwrap().leading_comments();
            assert!(comment.trim_end().ends_with('.'), "{}", reason.name());
        }
    }
}
