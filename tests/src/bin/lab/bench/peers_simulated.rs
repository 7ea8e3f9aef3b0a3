//! One model to large fleets, in steps of time, with the agents' own choices of peer and of piece.
//!
//! Every link and the source's carry one piece a second, shared equally among their transfers. The
//! seed's hashes arrive in 32 batches, a second late. Nothing fails, and no switch is a bottleneck.

use lattice_common::model::peers::{self, CONNECTIONS, Peer, UPLOADS, WINDOW};
use lattice_lab::Dice;

/// As a model of 140 GiB has.
const PIECES: usize = 560;
const BATCH: usize = PIECES / 32;
const RACK: usize = 16;
const STEPS_A_SECOND: usize = 10;
const STEP: f64 = 0.1;
/// Steps until a connection leaves a peer that offers nothing.
const PATIENCE: u32 = 15;

#[derive(Clone, Copy, PartialEq)]
enum Has {
    No,
    Claimed,
    Yes,
}

#[derive(Clone, Copy, Default)]
struct Connection {
    peer: Option<usize>,
    idle: u32,
    /// A piece, and how much of it has come.
    transfer: Option<(usize, f64)>,
}

#[derive(Clone)]
struct Node {
    has: Vec<Has>,
    sent: Vec<u32>,
    uploads: u32,
    /// Steps in which it could have had a piece and got none. Past its limit, an agent asks the source.
    wait: usize,
    longest_wait: usize,
    connections: [Connection; CONNECTIONS],
}

struct Fleet {
    roster: Vec<Peer>,
    nodes: Vec<Node>,
    dice: Dice,
    /// Pieces that came from the same rack, and from another.
    traffic: [usize; 2],
}

impl Fleet {
    fn new(size: usize) -> Self {
        let peer = |index: usize| Peer {
            node: index.to_string(),
            address: ([127, 0, 0, 1], 0).into(),
            rack: (index / RACK).to_string(),
        };
        let connections = [Connection::default(); CONNECTIONS];
        let node = Node {
            has: vec![Has::No; PIECES],
            sent: vec![0; PIECES],
            uploads: 0,
            wait: 0,
            longest_wait: 0,
            connections,
        };
        let (roster, nodes) = ((0..size).map(peer).collect(), vec![node; size]);
        Self { roster, nodes, dice: Dice(1), traffic: [0; 2] }
    }

    fn choose(&mut self, node: usize, number: usize) -> Option<usize> {
        let in_use = self.nodes[node].connections.map(|connection| connection.peer);
        let others = self.roster.iter().enumerate();
        let free = others.filter(|(index, _)| *index != node && !in_use.contains(&Some(*index)));
        let free: Vec<_> = free.map(|(_, peer)| peer).collect();
        let chosen =
            peers::choose(&free, &self.roster[node].rack, number, self.dice.below(1 << 30));
        chosen.map(|peer| peer.node.parse().unwrap())
    }

    fn ask(&mut self, node: usize, number: usize, hashed: usize) {
        let mut connection = self.nodes[node].connections[number];
        if connection.transfer.is_some() {
            return;
        }
        if connection.peer.is_none() || connection.idle >= PATIENCE {
            connection = Connection { peer: self.choose(node, number), ..Connection::default() };
        }
        connection.idle += 1;
        if let Some(peer) =
            connection.peer.filter(|peer| (self.nodes[*peer].uploads as usize) < UPLOADS)
        {
            let (own, holder) = (&self.nodes[node], &self.nodes[peer]);
            let wanted = (0..hashed).filter(|piece| own.has[*piece] == Has::No).take(WINDOW);
            let held = wanted.filter(|piece| holder.has[*piece] == Has::Yes);
            if let Some(&piece) =
                peers::offer(held.map(|piece| (piece, holder.sent[piece]))).first()
            {
                self.nodes[node].has[piece] = Has::Claimed;
                self.nodes[peer].sent[piece] += 1;
                self.nodes[peer].uploads += 1;
                (connection.transfer, connection.idle) = (Some((piece, 0.0)), 0);
            }
        }
        self.nodes[node].connections[number] = connection;
    }

    fn carry(&mut self) {
        let uploads: Vec<_> = self.nodes.iter().map(|node| node.uploads).collect();
        for node in 0..self.nodes.len() {
            let mut connections = self.nodes[node].connections;
            let downloads: u32 =
                connections.iter().map(|it| u32::from(it.transfer.is_some())).sum();
            for connection in &mut connections {
                let (Some(peer), Some((piece, done))) = (connection.peer, &mut connection.transfer)
                else {
                    continue;
                };
                *done += STEP / f64::from(uploads[peer].max(downloads));
                if *done >= 1.0 {
                    self.nodes[node].has[*piece] = Has::Yes;
                    self.nodes[node].wait = 0;
                    self.nodes[peer].uploads -= 1;
                    self.traffic[usize::from(peer / RACK != node / RACK)] += 1;
                    connection.transfer = None;
                }
            }
            self.nodes[node].connections = connections;
        }
    }

    /// Returns the seconds until every node is whole. The seed, node 0, alone asks the source.
    fn spread(&mut self) -> usize {
        let (size, mut step) = (self.nodes.len(), 0);
        while self.traffic.iter().sum::<usize>() < (size - 1) * PIECES {
            step += 1;
            let fetched = step / STEPS_A_SECOND;
            self.nodes[0].has[..fetched.min(PIECES)].fill(Has::Yes);
            let late = fetched.saturating_sub(1);
            let hashed = if late >= PIECES { PIECES } else { late / BATCH * BATCH };
            let first = self.dice.below(size);
            for node in (first..size).chain(0..first).filter(|node| *node != 0) {
                (0..CONNECTIONS).for_each(|number| self.ask(node, number, hashed));
                let own = &mut self.nodes[node];
                own.wait = if own.has[..hashed].contains(&Has::No) { own.wait + 1 } else { 0 };
                own.longest_wait = own.longest_wait.max(own.wait);
            }
            self.carry();
        }
        step / STEPS_A_SECOND
    }
}

pub(super) fn run() {
    for size in [16, 128, 1000] {
        let mut fleet = Fleet::new(size);
        let (seconds, [near, far]) = (fleet.spread(), fleet.traffic);
        let longest = fleet.nodes.iter().map(|node| node.longest_wait).max().unwrap();
        println!(
            "{size} nodes: {seconds} s, {}% of one node's time; {}% of pieces stay in their rack; a node waits at most {} s for a piece",
            seconds * 100 / PIECES,
            near * 100 / (near + far),
            longest / STEPS_A_SECOND
        );
    }
}
