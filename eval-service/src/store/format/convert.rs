//! Conversion of lists between the live and the stored form.

/// Converts each item with [`From`], in either direction.
pub fn convert_each<Source, Target: From<Source>>(
    items: impl IntoIterator<Item = Source>,
) -> Vec<Target> {
    items.into_iter().map(Target::from).collect()
}
