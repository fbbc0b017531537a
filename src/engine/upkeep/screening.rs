//! Builds the index's screen beside the commits: after the first of them, and whenever it is full. An
//! open never waits for it, and a store that only replays has none.

use crate::engine::commit::view::View;
use crate::engine::commit::writer::Flushed;
use crate::error::Result;
use crate::records::receipts::index::screen::Screen;
use crate::task::{Helper, Task};

pub(crate) struct Screener {
    /// The screen's share of the memory budget.
    bytes: usize,
    building: Option<Task<Result<Screen>>>,
    /// A build has met damage, which only a recovery cures.
    has_failed: bool,
}

impl Screener {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, building: None, has_failed: false }
    }

    pub fn is_due(&self, view: &View) -> bool {
        match &self.building {
            Some(building) => !building.is_running(),
            // A screen that cannot hold a few segments would be built again after each.
            None if self.has_failed || self.bytes < 4 * view.state.header.capacity() => false,
            None => {
                view.index.has_segments() && view.index.screen.as_ref().is_none_or(Screen::is_full)
            }
        }
    }

    /// Starts a build if one is due, and puts the result to use if that is ready.
    pub fn step(&mut self, writer: &mut Flushed<'_>, helper: &mut Helper) -> Result<()> {
        if !writer.with_view(|view| Ok(self.is_due(view)))? {
            return Ok(());
        }
        let state = writer.shared.state()?;
        if self.building.is_none() {
            // Only the part that a screen fills is ever touched.
            let reserve = || Vec::with_capacity(self.bytes / size_of::<u64>());
            let words = writer.replace_screen(None).map_or_else(reserve, Screen::into_words);
            let state = state.clone();
            self.building = Some(helper.start(move || Screen::build(&state, words)));
        }
        let Some(building) = self.building.take_if(|it| !it.is_running()) else { return Ok(()) };
        let built =
            building.finish().and_then(|mut screen| screen.catch_up(&state).map(|()| screen));
        self.has_failed = built.is_err();
        built.map(|screen| drop(writer.replace_screen(Some(screen))))
    }

    /// Waits for a build, which holds a snapshot. Its screen is kept for the next step, or a store that
    /// often has to wait would build for ever.
    pub fn wait(&self) {
        self.building.iter().for_each(|building| building.waiter()());
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.bytes);
    }
}
