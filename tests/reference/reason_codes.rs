//! Generates reason-codes.md, from the comments of the proto enum `ErrorReason`.

use std::collections::BTreeMap;

use dsh_eval_proto::DESCRIPTOR_POOL;

use super::markdown::{Page, format_sentence};

pub fn render_page() -> String {
    let mut page = Page::new("Reason codes");
    page.add_paragraph(
        "When the service or the gateway refuses a call, it returns a message and one of these \
         codes. The codes are stable, and later releases may add more. The findings of a \
         validation have [their own codes](diagnostics.md).",
    );
    page.add_paragraph(
        "`dsh-eval` and the tools print the code in brackets after the message. Over gRPC, it is \
         the `reason` of a `google.rpc.ErrorInfo` with the domain `dsh-eval`.",
    );

    let mut rows = Vec::new();
    for (code, comment) in collect_comments() {
        // A comment has the form "cause: advice".
        let (cause, advice) = comment
            .split_once(": ")
            .unwrap_or_else(|| panic!("the comment of {code} has no advice after a colon"));
        rows.push([
            format!("`{code}`"),
            format_sentence(cause),
            format_sentence(&capitalize_text(advice)),
        ]);
    }
    page.add_table(["Code", "Cause", "What to do"], &rows);
    page.into_text()
}

/// Returns each code's comment as one line, by code.
fn collect_comments() -> BTreeMap<String, String> {
    let reasons = DESCRIPTOR_POOL
        .get_enum_by_name("dsheval.v1.ErrorReason")
        .unwrap();
    let file = reasons.parent_file();
    let source_info = file
        .file_descriptor_proto()
        .source_code_info
        .as_ref()
        .unwrap();

    let mut comments = BTreeMap::new();
    for reason in reasons.values().filter(|reason| reason.number() != 0) {
        let location = source_info
            .location
            .iter()
            .find(|location| location.path == reason.path());
        let tokens: Vec<&str> = location
            .unwrap()
            .leading_comments()
            .split_whitespace()
            .collect();
        comments.insert(
            reason.name().trim_prefix("ERROR_REASON_").into(),
            tokens.join(" "),
        );
    }
    comments
}

fn capitalize_text(text: &str) -> String {
    let mut capitalized = text.to_owned();
    if let Some(first_character) = capitalized.get_mut(..1) {
        first_character.make_ascii_uppercase();
    }
    capitalized
}
