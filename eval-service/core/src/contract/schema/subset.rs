//! Checking that a schema uses only the supported keywords.

use serde_json::Value;

use super::value::as_list;

const TYPE_NAMES: [&str; 7] = [
    "object", "array", "string", "number", "integer", "boolean", "null",
];

/// Every way in which `schema` leaves the subset.
pub fn check_subset(schema: &Value) -> Vec<String> {
    let mut errors = Vec::new();
    check_schema(schema, "$", &mut errors);
    errors
}

fn check_schema(schema: &Value, path: &str, errors: &mut Vec<String>) {
    let Some(keywords) = schema.as_object() else {
        if !schema.is_boolean() {
            errors.push(format!("{path} must be an object or a boolean"));
        }
        return;
    };
    for (keyword, argument) in keywords {
        let path = format!("{path}.{keyword}");
        match (keyword.as_str(), argument) {
            ("items" | "if" | "then" | "additionalProperties", _) => {
                check_schema(argument, &path, errors)
            }
            ("properties", Value::Object(properties)) => {
                for (name, property) in properties {
                    check_schema(property, &format!("{path}.{name}"), errors);
                }
            }
            _ => {
                if let Err(error) = check_keyword(keyword, argument) {
                    errors.push(format!("{path} {error}"));
                }
            }
        }
    }
}

/// Checks a keyword whose argument holds no schema.
fn check_keyword(keyword: &str, argument: &Value) -> Result<(), &'static str> {
    match keyword {
        "$schema" | "$id" | "title" | "description" | "const" => Ok(()),
        "properties" => Err("must be an object"),
        "type" => {
            let names = as_list(argument);
            let is_type_name = |name: &Value| TYPE_NAMES.iter().any(|type_name| name == type_name);
            (!names.is_empty() && names.iter().all(is_type_name))
                .ok_or("must name one or more JSON types")
        }
        "required" => argument
            .as_array()
            .is_some_and(|names| names.iter().all(Value::is_string))
            .ok_or("must be a list of strings"),
        "enum" => argument
            .as_array()
            .is_some_and(|options| !options.is_empty())
            .ok_or("must be a list that is not empty"),
        _ => Err("is not a supported keyword"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_keyword_outside_the_subset_is_reported() {
        let schema = json!({
            "title": "t",
            "type": [],
            "properties": {"a": {"minLength": 1}, "b": 3},
            "enum": [],
        });
        let errors = check_subset(&schema);
        let paths: Vec<&str> = errors
            .iter()
            .map(|error| error.split(' ').next().unwrap())
            .collect();
        assert_eq!(
            paths,
            [
                "$.type",
                "$.properties.a.minLength",
                "$.properties.b",
                "$.enum"
            ]
        );
    }
}
