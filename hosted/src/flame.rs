//! Draws a call tree as a flame graph.
//!
//! inferno lays the boxes out, and gives the script that zooms and searches. It knows a box by one
//! name, which would be its label, its tooltip and its colour. So it is given each box's number as
//! that name, and the three are put into what it draws.

use std::hash::Hash;
use std::io::Write;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use inferno::flamegraph;
use quick_xml::events::{BytesStart, BytesText, Event};
use quick_xml::{Reader, Writer};

/// A box with less than one part in this many is too narrow to see.
const MAX_BOXES_IN_A_ROW: u64 = 10_000;
/// These are in pixels.
const CHARACTER_WIDTH: f64 = 7.2;
const GRAPH_WIDTH: f64 = 1180.0;
const LEGEND_HEIGHT: usize = 28;
const ROOT_FILL: &str = "rgb(205,205,205)";
/// Neighbours of one colour need a line between them, and a label must not hide its box's tooltip.
const STYLE: &str = "#frames > g:not(:hover) > rect { stroke: white; stroke-width: 0.5 } \
                     #frames text { pointer-events: none }";

#[derive(Clone, Copy)]
pub struct Colour {
    pub fill: &'static str,
    pub meaning: &'static str,
}

/// How one box is shown. Its tooltip has the full `name` and the `note`.
pub struct Look {
    pub label: String,
    pub name: String,
    pub note: Option<String>,
    pub colour: Colour,
}

pub struct Heading<'a> {
    pub title: String,
    pub remarks: Vec<String>,
    /// What the widths count.
    pub unit: &'a str,
    pub legend: &'a [Colour],
}

/// Each node by its parent's index and its key. A parent comes before its children.
pub struct CallTree<K, V>(IndexMap<(Option<u32>, K), V, foldhash::fast::RandomState>);

impl<K, V> Default for CallTree<K, V> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<K: Hash + Eq, V: Default> CallTree<K, V> {
    /// Calls `update` for each node of `path`, which starts at the root.
    pub fn add(&mut self, path: impl Iterator<Item = K>, mut update: impl FnMut(&mut V)) {
        path.fold(None, |parent, key| {
            let entry = self.0.entry((parent, key));
            let index = entry.index() as u32;
            update(entry.or_default());
            Some(index)
        });
    }

    pub fn draw(
        &self,
        heading: &Heading<'_>,
        width: impl Fn(&V) -> u64,
        look: impl Fn(&K, &V) -> Look,
        out: &mut dyn Write,
    ) -> Result<()> {
        let roots = self.0.iter().filter(|((parent, _), _)| parent.is_none());
        let all = roots.fold(0, |sum, (_, value)| width(value).saturating_add(sum));
        // Each box that is drawn, with its look and the width that its children leave.
        let mut boxes = IndexMap::<u32, (Look, u64)>::new();
        for (index, ((parent, key), value)) in (0..).zip(&self.0) {
            if parent.is_none() || width(value) > all / MAX_BOXES_IN_A_ROW {
                boxes.insert(index, (look(key, value), width(value)));
                if let Some((_, left)) = parent.and_then(|parent| boxes.get_mut(&parent)) {
                    *left = left.saturating_sub(width(value));
                }
            }
        }
        // inferno sorts by name, so the numbers follow the labels.
        boxes.sort_by(|_, (one, _), _, (other, _)| one.label.cmp(&other.label));
        let parent = |index: &u32| self.0.get_index(*index as usize)?.0.0;
        let lines = boxes.iter().filter(|(_, (_, left))| *left != 0).map(|(index, (_, left))| {
            let path = std::iter::successors(Some(*index), parent);
            let numbers = path.filter_map(|index| boxes.get_index_of(&index));
            let mut names: Vec<_> = numbers.map(|number| format!("n{number:07}")).collect();
            names.reverse();
            format!("{} {left}", names.join(";"))
        });
        let lines: Vec<_> = lines.collect();

        let (mut options, mut drawn) = (flamegraph::Options::default(), Vec::new());
        (options.title, options.subtitle) =
            (heading.title.clone(), Some(heading.remarks.join(". ")));
        (options.count_name, options.deterministic) = (heading.unit.into(), true);
        flamegraph::from_lines(&mut options, lines.iter().map(|line| &**line), &mut drawn)?;
        let looks: Vec<_> = boxes.into_values().map(|(look, _)| look).collect();
        restyle(str::from_utf8(&drawn)?, &looks, heading.legend, &mut Writer::new(out))
    }
}

type Svg<'a> = Writer<&'a mut dyn Write>;

fn attribute(tag: &BytesStart<'_>, key: &str) -> Result<String> {
    let found =
        tag.try_get_attribute(key)?.with_context(|| format!("a flame graph has no {key}"))?;
    Ok(found.value.into_owned())
}

/// `tag` with another value for one attribute.
fn with(tag: &BytesStart<'_>, key: &str, value: &str) -> BytesStart<'static> {
    let mut changed = tag.to_owned();
    let others = tag.attributes().flatten().filter(|it| it.key.as_ref() != key);
    changed.clear_attributes().extend_attributes(others).push_attribute((key, value));
    changed
}

fn write_text(svg: &mut Svg<'_>, tag: BytesStart<'_>, text: &str) -> Result<()> {
    let end = tag.to_end().into_owned();
    let events = [Event::Start(tag), Event::Text(BytesText::new(text)), Event::End(end)];
    Ok(events.into_iter().try_for_each(|event| svg.write_event(event))?)
}

/// Copies the `drawn` graph, with `looks` in place of the boxes' numbers and with a legend below.
fn restyle(drawn: &str, looks: &[Look], legend: &[Colour], svg: &mut Svg<'_>) -> Result<()> {
    let mut reader = Reader::from_str(drawn);
    // The box in hand, with its figures, and how many characters its label has room for.
    let (mut current, mut room) = (None::<(&Look, String)>, 0);
    loop {
        match (reader.read_event()?, &current) {
            (Event::Eof, _) => return Ok(()),
            (Event::Start(root), _) if root.try_get_attribute("viewBox")?.is_some() => {
                let top = attribute(&root, "height")?.parse::<usize>()?;
                let height = (top + LEGEND_HEIGHT).to_string();
                let view = format!("0 0 {} {height}", attribute(&root, "width")?);
                svg.write_event(Event::Start(with(
                    &with(&root, "height", &height),
                    "viewBox",
                    &view,
                )))?;
                write_text(svg, BytesStart::new("style"), STYLE)?;
                write_legend(legend, top, svg)?;
            }
            (Event::Start(tag), _) if tag.name().as_ref() == "title" => {
                let title = reader.read_text(tag.name())?;
                let (name, figures) = title.split_once(' ').unwrap_or_default();
                let look =
                    name.strip_prefix('n').and_then(|it| looks.get(it.parse::<usize>().ok()?));
                write_text(svg, tag, &format!("{} {figures}", look.map_or(name, |it| &it.label)))?;
                current = look.map(|look| (look, figures.into()));
            }
            (Event::Empty(tag), Some((look, figures))) => {
                let share: f64 = attribute(&tag, "width")?.trim_end_matches('%').parse()?;
                room = (share / 100.0 * GRAPH_WIDTH / CHARACTER_WIDTH) as usize;
                let note = look.note.as_ref().map(|note| format!("\n{note}")).unwrap_or_default();
                svg.write_event(Event::Start(with(&tag, "fill", look.colour.fill)))?;
                write_text(
                    svg,
                    BytesStart::new("title"),
                    &format!("{} {figures}{note}", look.name),
                )?;
                svg.write_event(Event::End(tag.to_end()))?;
            }
            (Event::Start(tag), Some((look, _))) if tag.name().as_ref() == "text" => {
                reader.read_to_end(tag.name())?;
                write_text(svg, tag, &fitted(&look.label, room))?;
                current = None;
            }
            // That of the root, which would pass for a colour of the legend.
            (Event::Empty(tag), None) if tag.try_get_attribute("fg:w")?.is_some() => {
                svg.write_event(Event::Empty(with(&tag, "fill", ROOT_FILL)))?
            }
            (event, _) => svg.write_event(event)?,
        }
    }
}

/// The end of `label`, where the function's own name is. In a browser, the script does this again.
fn fitted(label: &str, room: usize) -> String {
    let length = label.chars().count();
    match room {
        _ if length <= room => label.into(),
        ..3 => String::new(),
        _ => "..".chars().chain(label.chars().skip(length + 2 - room)).collect(),
    }
}

fn write_legend(legend: &[Colour], top: usize, svg: &mut Svg<'_>) -> Result<()> {
    let mut left = 10.0;
    for Colour { fill, meaning } in legend {
        let (x, y) = (format!("{left:.0}"), (top + 8).to_string());
        let square = [("x", &*x), ("y", &y), ("width", "12"), ("height", "12"), ("fill", fill)];
        svg.write_event(Event::Empty(BytesStart::new("rect").with_attributes(square)))?;
        let place = [("class", "legend"), ("x", &x), ("y", &y), ("dx", "16"), ("dy", "10")];
        write_text(svg, BytesStart::new("text").with_attributes(place), meaning)?;
        left += 36.0 + CHARACTER_WIDTH * meaning.len() as f64;
    }
    Ok(())
}
