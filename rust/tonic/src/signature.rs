//! What the model takes and gives, arranged for finding things by name.

use std::collections::HashMap;

use crate::config::Spec;
use crate::refusal::{Kind, Outcome, bad};

pub struct Signature {
    pub name: String,
    pub inputs: Vec<Spec>,
    pub outputs: Vec<Spec>,
    pub finite_only: bool,
    pub input_names: Names,
    output_names: Names,
    /// The keys of a record: in the inputs' order, each one's columns or else its own name.
    pub keys: Names,
}

impl Signature {
    pub fn new(name: String, inputs: Vec<Spec>, outputs: Vec<Spec>, finite_only: bool) -> Self {
        let names = |specs: &[Spec]| Names::new(specs.iter().map(|it| it.name.clone()).collect());
        let keys = inputs.iter().flat_map(|spec| match spec.columns.is_empty() {
            true => vec![spec.name.clone()],
            false => spec.columns.clone(),
        });
        let keys = Names::new(keys.collect());
        let (input_names, output_names) = (names(&inputs), names(&outputs));
        Self { name, inputs, outputs, finite_only, input_names, output_names, keys }
    }

    pub fn require(&self, name: &[u8], version: &[u8]) -> Outcome<()> {
        if name == self.name.as_bytes() && matches!(version, b"" | b"1") {
            return Ok(());
        }
        Err(Kind::NotFound.because(format!("the only model here is '{}', version 1", self.name)))
    }

    pub fn input(&self, name: &str, likely: usize) -> Outcome<usize> {
        let names = &self.input_names;
        let unknown = || bad!("there is no input '{name:.100}', only {}", names.all.join(", "));
        names.find(name, likely).ok_or_else(unknown)
    }

    pub fn output(&self, name: &str) -> Outcome<usize> {
        let names = &self.output_names;
        let unknown = || bad!("there is no output '{name:.100}', only {}", names.all.join(", "));
        names.find(name, 0).ok_or_else(unknown)
    }
}

pub struct Names {
    pub all: Vec<String>,
    places: HashMap<String, usize>,
}

impl Names {
    fn new(all: Vec<String>) -> Self {
        Self { places: all.iter().cloned().zip(0..).collect(), all }
    }

    /// Clients mostly keep the model's order, so a guess saves the hash.
    pub fn find(&self, name: &str, likely: usize) -> Option<usize> {
        match self.all.get(likely) {
            Some(guess) if guess == name => Some(likely),
            _ => self.places.get(name).copied(),
        }
    }
}
