//! Masks every name in an answer that could identify its author.

use std::cmp::Reverse;

use aho_corasick::{AhoCorasick, Match};
use dsh_eval_core::{builtin::BuiltIn, contract::condition::DEFAULT, model::subject::Subject};

/// Products that have no built-in harness, but that a custom harness may run.
const OTHER_PRODUCT_NAMES: [&str; 2] = ["gemini", "qwen"];
const HARNESS_MASK: &str = "<harness>";
const MODEL_MASK: &str = "<model>";
const SETUP_MASK: &str = "<setup>";
/// No shorter name is masked.
const MIN_NAME_BYTES: usize = 3;
/// A shorter setup name is masked only if it has a character that is not a letter.
const MIN_SETUP_WORD_BYTES: usize = 5;

/// Replaces the names of harnesses, models and setups with placeholders.
#[derive(Clone)]
pub struct Anonymizer {
    matcher: AhoCorasick,
    /// The placeholder of each pattern of `matcher`. `None` for a name that is not masked.
    masks: Vec<Option<&'static str>>,
}

/// A name and the placeholder that replaces it.
struct Rule<'a> {
    name: &'a str,
    mask: &'static str,
}

impl Anonymizer {
    /// Masks the names of all `subjects` in every answer, so that a mask identifies none of them.
    /// `content_names` are the names of their skills and MCP servers.
    pub fn new<'a>(
        subjects: &'a [Subject],
        content_names: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let mut harness_names = OTHER_PRODUCT_NAMES.to_vec();
        let mut model_names = Vec::new();
        let mut setup_names = Vec::from_iter(content_names);
        for builtin in BuiltIn::iter() {
            harness_names.extend(builtin.spec().product_names);
            model_names.extend_from_slice(builtin.spec().model_families);
        }
        for subject in subjects {
            let model = subject.condition.model();
            let model_without_provider = model.rsplit('/').next().unwrap_or_default();
            harness_names.push(&subject.harness.name);
            model_names.extend([model, model_without_provider]);
            setup_names.push(&subject.id);
            setup_names.extend(subject.condition.preset.as_deref());
            setup_names.extend(subject.condition.scope.as_deref());
        }
        // A subject is never told its condition's id, and masking a common word such as "low"
        // would corrupt its code.
        setup_names.retain(|name| {
            name.len() >= MIN_SETUP_WORD_BYTES
                || !name.bytes().all(|byte| byte.is_ascii_alphabetic())
        });

        // If a name is in several groups, the first group's mask applies.
        let groups = [
            (harness_names, HARNESS_MASK),
            (model_names, MODEL_MASK),
            (setup_names, SETUP_MASK),
        ];
        let mut rules = Vec::new();
        for (names, mask) in groups {
            rules.extend(names.into_iter().map(|name| Rule { name, mask }));
        }
        rules.retain(|rule| rule.name.len() >= MIN_NAME_BYTES && rule.name != DEFAULT);
        Self::from_rules(&rules)
    }

    /// Masks nothing.
    pub fn new_disabled() -> Self {
        Self::from_rules(&[])
    }

    /// A copy that does not mask the setup names that occur in `task_text`, such as "baseline",
    /// since any answer may repeat them.
    pub fn exempt_task_words(&self, task_text: &str) -> Self {
        let mut anonymizer = self.clone();
        for name in self.find_names(task_text) {
            anonymizer.masks[name.pattern()].take_if(|mask| *mask == SETUP_MASK);
        }
        anonymizer
    }

    /// Masks the names in `text`. Of several names that start at one offset, the longest is masked.
    pub fn mask_names(&self, text: &str) -> String {
        let mut masked = String::new();
        let mut offset = 0;
        for name in self.find_names(text) {
            if let Some(mask) = self.masks[name.pattern()]
                && name.start() >= offset
            {
                masked.extend([&text[offset..name.start()], mask]);
                offset = name.end();
                if mask != SETUP_MASK {
                    offset += measure_version_suffix(&text[offset..]);
                }
            }
        }
        masked + &text[offset..]
    }

    fn from_rules(rules: &[Rule]) -> Self {
        let matcher = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(rules.iter().map(|rule| rule.name))
            .expect("a few names are far below the automaton's limits");
        let masks = rules.iter().map(|rule| Some(rule.mask)).collect();
        Self { matcher, masks }
    }

    /// The matches that are complete words, sorted by offset and then longest first.
    fn find_names(&self, text: &str) -> Vec<Match> {
        let mut names: Vec<Match> = self
            .matcher
            .find_overlapping_iter(text)
            .filter(|name| {
                is_word_boundary(text, name.start()) && is_word_boundary(text, name.end())
            })
            .collect();
        names.sort_by_key(|name| (name.start(), Reverse(name.end())));
        names
    }
}

/// A word also ends before a digit or a capital letter, as in "gpt4" and "ClaudeHelper".
fn is_word_boundary(text: &str, offset: usize) -> bool {
    let (prefix, suffix) = text.as_bytes().split_at(offset);
    let (Some(before), Some(after)) = (prefix.last(), suffix.first()) else {
        return true;
    };
    !before.is_ascii_alphanumeric()
        || !after.is_ascii_alphanumeric()
        || (before.is_ascii_alphabetic() && after.is_ascii_digit())
        || (before.is_ascii_lowercase() && after.is_ascii_uppercase())
}

/// The length of a version such as "-5.1" or " 4.5" at the start of `text`, or 0.
/// A version would identify the masked name before it.
fn measure_version_suffix(text: &str) -> usize {
    let version = text.trim_prefix(['-', ' ']);
    if !version.starts_with(|first: char| first.is_ascii_digit()) {
        return 0;
    }
    let separator_length = text.len() - version.len();
    let end = version
        .find(|character: char| !character.is_ascii_alphanumeric() && !".-".contains(character))
        .unwrap_or(version.len());
    separator_length + version[..end].trim_end_matches(['.', '-']).len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_anonymizer<const N: usize>(rules: [(&str, &'static str); N]) -> Anonymizer {
        Anonymizer::from_rules(&rules.map(|(name, mask)| Rule { name, mask }))
    }

    #[test]
    fn task_words_are_exempt_and_names_inside_identifiers_are_masked() {
        let rules = [
            ("baseline", SETUP_MASK),
            ("control", SETUP_MASK),
            ("gpt", MODEL_MASK),
        ];
        let anonymizer = create_anonymizer(rules).exempt_task_words("Compute a baseline with gpt.");
        assert_eq!(
            anonymizer.mask_names("baseline control gpt4o myGptHelper"),
            "baseline <setup> <model> my<model>Helper"
        );
    }

    #[test]
    fn only_complete_words_are_masked_with_their_versions() {
        let rules = [
            ("claude", HARNESS_MASK),
            ("claude code", HARNESS_MASK),
            ("gpt", MODEL_MASK),
        ];
        let text = "Claude Code, CLAUDE.md, claude coder, 由Claude写, GPT-5.1-mini. Egypt gpts";
        assert_eq!(
            create_anonymizer(rules).mask_names(text),
            "<harness>, <harness>.md, <harness> coder, 由<harness>写, <model>. Egypt gpts"
        );
    }

    #[test]
    fn product_names_and_model_families_are_always_masked() {
        let anonymizer = Anonymizer::new(&[], []);
        let product_names = "deepseek-harness,deepseek harness,deepseek,dsh,claude code,\
            claude-code,claude,anthropic,openai codex,codex,openai,chatgpt,kimi-cli,kimi,moonshot,\
            gemini,qwen";
        for name in product_names.split(',') {
            assert_eq!(anonymizer.mask_names(name), HARNESS_MASK, "{name}");
        }
        for name in ["gpt", "opus", "sonnet", "haiku"] {
            assert_eq!(anonymizer.mask_names(name), MODEL_MASK, "{name}");
        }
    }
}
