//! Hashes, and the parsers of documents, tables and archives.

#[path = "../../cli/authoring/rows.rs"]
mod table;

use std::path::Component;

use dsh_eval_core::{
    contract::{
        hash::{hash_condition, hash_document},
        plan::PlanDocument,
        resolved::ResolvedCondition,
        schema::list_violations,
        verdict,
    },
    dataset::{descriptor::Descriptor, manifest::Manifest, rubric},
    files::{archive, entry::TreeEntry, scrub::Scrubber},
};
use dsh_eval_document as document;
use dsh_eval_proto::{DESCRIPTOR_POOL, json::parse_arguments};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::{Value, json};

use super::config::create_config;

proptest! {
    #![proptest_config(create_config())]

    #[test]
    fn hash_depends_on_content_and_not_on_formatting(
        value in any_json(),
        (index, replacement) in (any::<Index>(), "[a-z]{12}"),
        notes in any_json(),
    ) {
        let hash = hash_document(&value);

        let reformatted = format!("\u{feff}{:#}\r\n", reverse_keys(&value));
        let reparsed = document::parse_json(reformatted.as_bytes()).unwrap();
        prop_assert_eq!(&hash, &hash_document(&reparsed));

        let mutated = replace_nodes(json!([value]), &[(index, replacement.into())]);
        prop_assert_ne!(&hash, &hash_document(&mutated));

        prop_assert_eq!(
            hash_condition(&json!({"a": value})),
            hash_condition(&json!({"notes": notes, "a": value}))
        );
    }

    #[test]
    fn no_mutation_makes_a_parser_panic(
        node_replacements in vec((any::<Index>(), any_json()), 1..4),
        byte_replacements in vec(any::<(Index, u8)>(), 1..4),
    ) {
        for parser in list_parsers() {
            let mut bytes = parser.valid_input.to_string().into_bytes();
            prop_assert!((parser.accepts)(&bytes), "{} rejects valid input", parser.name);

            let mutated = replace_nodes(parser.valid_input, &node_replacements);
            (parser.accepts)(mutated.to_string().as_bytes());

            replace_bytes(&mut bytes, &byte_replacements);
            (parser.accepts)(&bytes);
        }
    }

    #[test]
    fn table_rows_are_independent_of_format_and_line_ending(
        tasks in vec(["[a-z]([a-z ,;|\t\"\n]{0,8}[a-z])?"; 2], 1..5),
        delimiter in select(b",;\t|".to_vec()),
        line_ending in select(vec!["\n", "\r\n", "\r"]),
        title in select(vec!["", "\n\n", "My questions\n\n"]),
        byte_replacements in vec((any::<Index>(), select(b"\",;\n\r{}\x01 a".to_vec())), 1..4),
    ) {
        let mut csv_writer = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .from_writer(Vec::from(title));
        csv_writer.write_record(["PROMPT", "Expected"]).unwrap();
        let mut json_lines = String::new();
        for [prompt, expected] in &tasks {
            csv_writer.write_record([prompt, expected]).unwrap();
            json_lines += &format!("{}\n", json!({"prompt": prompt, "expected": expected}));
        }
        let csv_text = String::from_utf8(csv_writer.into_inner().unwrap()).unwrap();

        let columns = ["prompt", "expected"].map(|name| table::Column { name, is_required: true });
        for text in [csv_text, json_lines] {
            let text = text.replace('\n', line_ending);
            let rows = table::parse_rows(&text, &columns).unwrap();
            let values: Vec<_> = rows
                .into_iter()
                .map(|row| row.values.map(Option::unwrap))
                .collect();
            prop_assert_eq!(&values, &tasks);

            // A corrupted table is refused, or has every required value.
            let mut bytes = text.into_bytes();
            replace_bytes(&mut bytes, &byte_replacements);
            let rows = table::parse_rows(str::from_utf8(&bytes).unwrap(), &columns).unwrap_or_default();
            prop_assert!(rows.iter().all(|row| row.values.iter().all(Option::is_some)));
        }
    }

    #[test]
    fn mutated_archive_yields_no_path_outside_its_root(
        name in "[a./]{1,8}",
        byte_replacements in vec((0..512usize, any::<u8>()), 0..3),
    ) {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(3);
        for (offset, byte) in byte_replacements {
            header.as_mut_bytes()[offset] = byte;
        }
        header.set_cksum();
        let bytes = [header.as_bytes().as_slice(), &[0; 1536]].concat();

        // An error is acceptable. Only the paths that are yielded matter.
        let _ = archive::read_tar(bytes.as_slice(), Scrubber::no_op(), &mut |TreeEntry { path, .. }| {
            for component in path.components() {
                assert!(matches!(component, Component::Normal(_)), "{path:?}");
            }
            Ok(())
        });
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let edge_case = select(vec![
        json!(-1),
        json!(0),
        json!(0.5),
        json!(1e300),
        json!(i64::MIN),
        json!(u64::MAX),
        json!(""),
        json!("../.."),
        json!("é".repeat(200)),
    ]);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        edge_case,
        "\\PC{0,6}".prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 4, |child| {
        prop_oneof![
            vec(child.clone(), 0..4).prop_map(Value::from),
            vec(("\\PC{0,3}", child), 0..4).prop_map(Value::from_iter)
        ]
    })
}

/// Appends the JSON pointer of every node of `value`, which is at `pointer`, in post-order.
fn collect_pointers(value: &Value, pointer: String, pointers: &mut Vec<String>) {
    match value {
        Value::Object(members) => {
            for (key, member) in members {
                collect_pointers(member, format!("{pointer}/{key}"), pointers);
            }
        }
        Value::Array(elements) => {
            for (index, element) in elements.iter().enumerate() {
                collect_pointers(element, format!("{pointer}/{index}"), pointers);
            }
        }
        _ => {}
    }
    pointers.push(pointer);
}

fn replace_nodes(mut value: Value, replacements: &[(Index, Value)]) -> Value {
    for (index, replacement) in replacements {
        let mut pointers = Vec::new();
        collect_pointers(&value, String::new(), &mut pointers);
        // Keys are not escaped, so a pointer through a key with `/` or `~` may not resolve.
        if let Some(node) = value.pointer_mut(index.get(&pointers).as_str()) {
            *node = replacement.clone();
        }
    }
    value
}

fn replace_bytes(bytes: &mut [u8], replacements: &[(Index, u8)]) {
    for (index, byte) in replacements {
        *index.get_mut(bytes) = *byte;
    }
}

/// Reverses the order of the members of every object.
fn reverse_keys(value: &Value) -> Value {
    match value {
        Value::Object(members) => members
            .iter()
            .rev()
            .map(|(key, member)| (key.clone(), reverse_keys(member)))
            .collect(),
        Value::Array(elements) => elements.iter().map(reverse_keys).collect(),
        leaf => leaf.clone(),
    }
}

/// A fuzz target.
struct Parser {
    name: &'static str,
    accepts: fn(&[u8]) -> bool,
    valid_input: Value,
}

fn list_parsers() -> [Parser; 8] {
    let condition_example = include_bytes!("../../examples/subjects/hasty.yaml");
    let descriptor_example = include_bytes!("../../examples/tasks/datasets/shell/dataset.json");
    [
        Parser {
            name: "condition",
            accepts: |bytes| {
                let resolved = ResolvedCondition::new("a", Some(bytes), Some(bytes));
                resolved.condition.is_some()
            },
            valid_input: document::parse_yaml(condition_example).unwrap(),
        },
        Parser {
            name: "plan",
            accepts: |bytes| {
                let plan = PlanDocument(parse_json_or_null(bytes));
                let is_within_limits = plan.require_within_limits().is_ok();
                plan.check_fields().errors.is_empty() && is_within_limits
            },
            valid_input: json!({
                "schema": "dataseek.plan/1",
                "dataset": {"registry": "d", "set": "s", "commit": "c", "items": ["t"]},
                "conditions": ["a"],
                "reps": 1,
                "stages": ["s"],
                "order": {"seed": 1, "interleave": true},
                "budget": {"activeMinutes": 1, "turns": 1},
                "expectedNs": ["llm-draft"],
                "judge": {"conditions": ["j"], "samples": 1},
                "unit": {"image": "i", "egressCheck": {"command": ["true"], "timeoutMs": 1}},
            }),
        },
        Parser {
            name: "descriptor",
            accepts: |bytes| Descriptor::from_bytes("shell", bytes).is_ok(),
            valid_input: document::parse_yaml(descriptor_example).unwrap(),
        },
        Parser {
            name: "manifest",
            accepts: |bytes| Manifest::from_bytes(bytes).is_ok(),
            valid_input: json!({
                "stages": [
                    {"id": "a", "time_limit_min": 1, "halt_on": {"field": "f", "equals": 1}},
                ],
                "setup": "true",
            }),
        },
        Parser {
            name: "rubric",
            accepts: |bytes| rubric::parse_rubric(bytes).is_ok(),
            valid_input: json!({"items": [{
                "id": "C",
                "weight": -1,
                "kind": "human",
                "criterion": "x",
                "stages": ["a"],
                "veto": true,
            }]}),
        },
        Parser {
            name: "verdicts",
            accepts: |bytes| {
                verdict::parse_verdicts(parse_json_or_null(bytes), "t", "b")
                    .verdicts
                    .iter()
                    .any(|verdict| (0.0..=1.0).contains(&verdict.compute_credit()))
            },
            valid_input: json!([{
                "schema": "dataseek.verdict/1",
                "criterion": "C",
                "pass": false,
                "ratio": {"passed": 1, "total": 2},
                "evidence": "",
            }]),
        },
        Parser {
            name: "schema and instance",
            accepts: |bytes| {
                let pair = parse_json_or_null(bytes);
                list_violations(&pair[0], &pair[1]).is_empty()
            },
            valid_input: json!([
                {
                    "type": "object",
                    "required": ["a"],
                    "properties": {"a": {"type": "array", "items": {"enum": [1]}, "minItems": 1}},
                },
                {"a": [1]},
            ]),
        },
        Parser {
            name: "tool arguments",
            accepts: |bytes| {
                let descriptor = DESCRIPTOR_POOL.get_message_by_name("dsheval.v1.DraftPlanRequest");
                let arguments = parse_json_or_null(bytes).as_object().cloned();
                parse_arguments(&descriptor.unwrap(), arguments.unwrap_or_default()).is_ok()
            },
            valid_input: json!({
                "name": "n",
                "dataset": "d/s",
                "reps": 1,
                "seed": 1,
                "active_minutes": 1.5,
                "expected_ns": ["script"],
                "new_conditions": [{"id": "a", "from": "b"}],
            }),
        },
    ]
}

fn parse_json_or_null(bytes: &[u8]) -> Value {
    document::parse_json(bytes).unwrap_or_default()
}
