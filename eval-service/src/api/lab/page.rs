//! The request state that every template uses: the query, the language and the theme.

use std::{convert::Infallible, fmt::Display};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, header, request::Parts},
};
use dsh_eval_core::text::format_count;

use super::{assets, fields::Fields, translations};
use crate::api::authenticator::find_cookie;

/// How the requested page is rendered.
#[derive(Clone)]
pub struct Page {
    pub query: Fields,
    pub is_chinese: bool,
    /// `light`, `dark`, or empty for the system's theme.
    pub theme: &'static str,
    /// Whether the page is saved as one file, with no links and no script.
    pub is_standalone: bool,
}

impl<S: Sync> FromRequestParts<S> for Page {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let query = Fields::from_query(parts.uri.query().unwrap_or_default());
        let language = select_language(&query, &parts.headers);
        let theme = match find_cookie(&parts.headers, "dsh_eval_theme").as_deref() {
            Some("light") => "light",
            Some("dark") => "dark",
            _ => "",
        };

        Ok(Self {
            query,
            is_chinese: language.is_some_and(|tag| tag.starts_with("zh")),
            theme,
            is_standalone: false,
        })
    }
}

impl Page {
    /// Returns a phrase in the reader's language.
    pub fn translate<'a>(&self, english: &'a str) -> &'a str {
        if self.is_chinese {
            translations::to_chinese(english)
        } else {
            english
        }
    }

    /// Translates a phrase, and replaces its placeholders `{0}`, `{1}`, … with `values`.
    pub fn translate_with(&self, english: &str, values: &[impl Display]) -> String {
        let mut segments = self.translate(english).split('{');
        let mut text = segments.next().unwrap_or_default().to_owned();
        for (placeholder, literal) in segments.filter_map(|segment| segment.split_once('}')) {
            if let Ok(index) = placeholder.parse::<usize>()
                && let Some(value) = values.get(index)
            {
                text.push_str(&value.to_string());
            }
            text.push_str(literal);
        }
        text
    }

    /// Formats the size of a plan, such as "3 tasks × 1 rep".
    pub fn format_plan_size(&self, task_count: u32, rep_count: u32) -> String {
        if self.is_chinese {
            return self.translate_with("{0} tasks × {1} reps", &[task_count, rep_count]);
        }
        format!(
            "{} × {}",
            format_count(task_count, "task"),
            format_count(rep_count, "rep")
        )
    }

    /// Returns a relative link to this page, with the query field `name` set to `value`.
    pub fn link_with(&self, name: &str, value: impl Display) -> String {
        format!("?{}", self.query.encode_with(name, &value.to_string()))
    }

    pub fn stylesheet(&self) -> &'static str {
        assets::STYLESHEET
    }
}

/// Returns the language tag of the query, else of the cookie, else of the browser.
fn select_language(query: &Fields, headers: &HeaderMap) -> Option<String> {
    if let Some(language) = query.get_optional("lang") {
        return Some(language);
    }
    if let Some(language) = find_cookie(headers, "dsh_eval_lang") {
        return Some(language);
    }
    let accepted_languages = headers.get(header::ACCEPT_LANGUAGE)?.to_str().ok()?;
    Some(accepted_languages.to_owned())
}
