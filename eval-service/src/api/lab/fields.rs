//! The fields of a query string or a form.

use std::str::FromStr;

use axum::{
    extract::{FromRequest, Request},
    http::{HeaderValue, header},
};
use axum_extra::extract::{Form, FormRejection};
use dsh_eval_core::{
    error::{Error, Result},
    reason::Reason,
    text::{quote_text, trim_non_blank},
};

/// Names and values, in order. As an extractor, it reads the request's body.
#[derive(Clone)]
pub struct Fields(Vec<(String, String)>);

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = FormRejection;

    async fn from_request(mut request: Request, state: &S) -> Result<Self, FormRejection> {
        // The body is always a form, so a script need not declare its type.
        let content_type = HeaderValue::from_static("application/x-www-form-urlencoded");
        request
            .headers_mut()
            .insert(header::CONTENT_TYPE, content_type);

        let Form(pairs) = Form::from_request(request, state).await?;
        Ok(Self(pairs))
    }
}

impl Fields {
    pub fn from_query(query: &str) -> Self {
        Self(
            form_urlencoded::parse(query.as_bytes())
                .into_owned()
                .collect(),
        )
    }

    /// Returns the first value of `name`, or `""` if there is none.
    pub fn get_raw(&self, name: &str) -> &str {
        self.list_values(name).next().unwrap_or_default()
    }

    /// Returns the first value of `name`, trimmed.
    pub fn get_text(&self, name: &str) -> &str {
        self.get_raw(name).trim()
    }

    /// Returns the first value of `name`, unless it is blank.
    pub fn get_optional(&self, name: &str) -> Option<String> {
        trim_non_blank(self.get_raw(name)).map(str::to_owned)
    }

    /// Returns the ids in all values of `name`, which spaces or commas separate.
    pub fn list_ids(&self, name: &str) -> Vec<String> {
        let is_separator = |character: char| character.is_whitespace() || ",，".contains(character);
        self.list_values(name)
            .flat_map(|value| value.split(is_separator))
            .filter_map(trim_non_blank)
            .map(str::to_owned)
            .collect()
    }

    /// Parses the first value of `name`, unless it is blank.
    pub fn parse_number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let Some(text) = trim_non_blank(self.get_raw(name)) else {
            return Ok(None);
        };
        let Ok(number) = text.parse() else {
            let message = format!(
                "{name} is {}, which is not a number that it can be",
                quote_text(text)
            );
            return Err(Error::invalid_argument(Reason::ArgumentInvalid, message));
        };
        Ok(Some(number))
    }

    /// Encodes the fields as a query string, with `name` set to `value`.
    pub fn encode_with(&self, name: &str, value: &str) -> String {
        let other_fields = self.0.iter().filter(|(key, _)| key != name);
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(other_fields)
            .append_pair(name, value)
            .finish()
    }

    fn list_values(&self, name: &str) -> impl Iterator<Item = &str> {
        let fields = self.0.iter().filter(move |(key, _)| key == name);
        fields.map(|(_, value)| value.as_str())
    }
}
