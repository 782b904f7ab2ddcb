//! Rendering a model's Markdown as HTML that runs no script and loads no resource.

use pulldown_cmark::{Alignment, CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

const ALLOWED_URL_PREFIXES: [&str; 3] = ["https://", "http://", "mailto:"];

/// Renders `markdown`. Raw HTML becomes text, an image becomes a link, and a link that does not
/// lead to the web or to mail becomes its label.
pub fn render_markdown(markdown: &str) -> String {
    let parser = Parser::new_ext(
        markdown,
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH,
    );
    let mut open_links = Vec::new();
    let events = parser.filter_map(|event| sanitize_event(event, &mut open_links));

    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}

/// `open_links` records, for each link that has started and not ended, whether it is allowed.
fn sanitize_event<'a>(event: Event<'a>, open_links: &mut Vec<bool>) -> Option<Event<'a>> {
    match event {
        Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
        Event::Start(tag) => sanitize_start_tag(tag, open_links).map(Event::Start),
        Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::CodeBlock)),
        Event::End(TagEnd::Link | TagEnd::Image) => {
            let is_allowed = open_links.pop()?;
            is_allowed.then_some(Event::End(TagEnd::Link))
        }
        Event::End(TagEnd::Heading(level)) => {
            Some(Event::End(TagEnd::Heading(demote_heading(level))))
        }
        event => Some(event),
    }
}

fn sanitize_start_tag<'a>(mut tag: Tag<'a>, open_links: &mut Vec<bool>) -> Option<Tag<'a>> {
    match tag {
        Tag::HtmlBlock | Tag::CodeBlock(_) => Some(Tag::CodeBlock(CodeBlockKind::Indented)),
        Tag::Link {
            link_type,
            dest_url,
            title,
            id,
        }
        | Tag::Image {
            link_type,
            dest_url,
            title,
            id,
        } => {
            let is_allowed = ALLOWED_URL_PREFIXES
                .iter()
                .any(|prefix| dest_url.starts_with(prefix));
            open_links.push(is_allowed);
            is_allowed.then_some(Tag::Link {
                link_type,
                dest_url,
                title,
                id,
            })
        }
        // An alignment would become an inline style, which the content security policy forbids.
        Tag::Table(columns) => Some(Tag::Table(vec![Alignment::None; columns.len()])),
        Tag::Heading { ref mut level, .. } => {
            *level = demote_heading(*level);
            Some(tag)
        }
        tag => Some(tag),
    }
}

/// The enclosing page uses the first two levels.
fn demote_heading(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 2).unwrap_or(HeadingLevel::H6)
}

#[cfg(test)]
mod tests {
    #[test]
    fn rendered_html_has_no_script_or_external_resource() {
        for (markdown, expected) in [
            ("# *a*", "<h3><em>a</em></h3>\n"),
            (
                "a <img src=x onerror=y>",
                "<p>a &lt;img src=x onerror=y&gt;</p>\n",
            ),
            (
                "<script>x</script>",
                "<pre><code>&lt;script&gt;x&lt;/script&gt;</code></pre>\n",
            ),
            (
                "[a](javascript:x) [b](/lab/new) <data:c>",
                "<p>a b data:c</p>\n",
            ),
            (
                "![a](https://e.example/\"x)",
                "<p><a href=\"https://e.example/%22x\">a</a></p>\n",
            ),
        ] {
            assert_eq!(super::render_markdown(markdown), expected);
        }
    }
}
