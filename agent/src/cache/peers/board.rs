//! Which pieces of a version this node has, lacks, or is getting.

use std::cell::Cell;

use lattice_common::model::pieces::Piece;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Its file is whole already, or is not one of this node's.
    Unneeded,
    /// An earlier try may have left it on the disk.
    Unchecked,
    Lacking,
    Claimed,
    Verified,
}

pub(super) struct Board {
    pub(super) pieces: Vec<Piece>,
    states: Vec<Cell<State>>,
}

/// The right to write a piece. Dropped, it leaves the piece lacking.
pub(super) struct Claim<'a> {
    pub(super) index: usize,
    pub(super) piece: &'a Piece,
    state: &'a Cell<State>,
}

impl Board {
    pub(super) fn new(pieces: Vec<Piece>, state: impl Fn(&Piece) -> State) -> Self {
        Self { states: pieces.iter().map(|piece| state(piece).into()).collect(), pieces }
    }

    pub(super) fn all(&self, state: State) -> impl Iterator<Item = usize> {
        (0..self.states.len()).filter(move |index| self.states[*index].get() == state)
    }

    pub(super) fn claim(&self, index: usize) -> Option<Claim<'_>> {
        let state = &self.states[index];
        matches!(state.get(), State::Lacking | State::Unchecked).then(|| {
            state.set(State::Claimed);
            Claim { index, piece: &self.pieces[index], state }
        })
    }

    pub(super) fn lose(&self, index: usize) {
        self.states[index].set(State::Lacking);
    }

    pub(super) fn has_all_of(&self, blob: &str) -> bool {
        let mut pieces = self.pieces.iter().zip(&self.states);
        pieces.all(|(piece, state)| state.get() == State::Verified || piece.blob != blob)
    }
}

impl Claim<'_> {
    pub(super) fn verified(self) {
        self.state.set(State::Verified);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if self.state.get() == State::Claimed {
            self.state.set(State::Lacking);
        }
    }
}
