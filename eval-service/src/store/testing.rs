//! A temporary store for unit tests.

use std::{collections::BTreeSet, process::Command};

use dsh_eval_core::{
    files::blob::Blob,
    model::{
        attempt::Attempt,
        cell::{Cell, CellSummary},
        cell_state::CellState,
        key::{ExperimentKey, RunKey},
    },
};
use rusqlite::Connection;
use tempfile::TempDir;

use super::{handle::Store, home::Home};

/// The closed run of the format 1 fixture. It has four scored cells.
pub const CLOSED_RUN: RunKey = RunKey(1);
pub const TASKS: [&str; 3] = ["t0", "t1", "t2"];
pub const CONDITIONS: [&str; 2] = ["a", "b"];
const REPS: u32 = 2;

pub struct TestStore {
    pub store: Store,
    pub home: Home,
    _directory: TempDir,
}

impl TestStore {
    pub fn new() -> Self {
        Self::from_directory(TempDir::new().unwrap())
    }

    /// Opens, and so migrates, a copy of the home that release 0.1.0 wrote.
    pub fn from_fixture() -> Self {
        Self::from_modified_fixture("")
    }

    /// Like [`Self::from_fixture`], but runs `sql` before the migration.
    pub fn from_modified_fixture(sql: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/stores/1.tar.gz");
        let status = Command::new("tar")
            .args(["--no-same-owner", "-xzf", archive])
            .current_dir(directory.path())
            .status()
            .unwrap();
        assert!(status.success());

        let database_path = directory.path().join("home/store/eval.db");
        Connection::open(database_path)
            .unwrap()
            .execute_batch(sql)
            .unwrap();
        Self::from_directory(directory)
    }

    /// Returns the text in the first column of each row of `sql`.
    pub fn query_strings(&self, sql: &str) -> BTreeSet<String> {
        let rows = self.store.read(|db| db.query_column(sql, [])).unwrap();
        BTreeSet::from_iter(rows)
    }

    /// Finds the referenced hashes in the JSON records, independently of the stored types.
    pub fn search_records_for_hashes(&self) -> BTreeSet<String> {
        self.query_strings(
            "SELECT node.atom
             FROM (SELECT record FROM attempts UNION ALL SELECT kit FROM run_items
                   UNION ALL SELECT spec FROM run_specs UNION ALL SELECT record FROM contents),
                  json_tree(record) AS node
             WHERE node.key = 'sha' AND node.atom != ''
                 AND node.path NOT LIKE '$.players%' AND node.path NOT LIKE '$.judges%'",
        )
    }

    /// Lists the hashes of the blobs that exist, as rows or as files.
    pub fn list_existing_blobs(&self) -> BTreeSet<String> {
        let mut hashes = self.query_strings("SELECT sha FROM blobs");
        for entry in self.home.blob_directory().read_dir().unwrap() {
            hashes.insert(entry.unwrap().file_name().into_string().unwrap());
        }
        hashes
    }

    pub fn insert_blob(&self, content: &[u8]) -> Blob {
        let staged = self.store.blobs.stage_content(content).unwrap();
        let blob = staged.blob.clone();
        self.store.write(move |db| db.insert_blob(&staged)).unwrap();
        blob
    }

    /// Inserts an unpublished copy of the fixture's closed run, without tasks or cells.
    pub fn begin_run(&self, id: &'static str) -> RunKey {
        let result = self.store.write(move |db| {
            let template = db.list_experiment_runs(ExperimentKey(1), 1)?.remove(0);
            let spec = db.get_run_spec(template.key)?;
            db.begin_run(id, template.experiment, &template.meta, &spec)
        });
        result.unwrap()
    }

    /// Inserts and returns the pending cells of [`TASKS`] and [`CONDITIONS`].
    pub fn insert_cells(&self, run: RunKey) -> Vec<Cell> {
        let mut cells = Vec::new();
        for task in TASKS {
            for condition in CONDITIONS {
                for rep in 1..=REPS {
                    let index = cells.len() as u32;
                    cells.push(Cell {
                        run,
                        index,
                        id: format!("{task}-{condition}-rep{rep}"),
                        task: task.into(),
                        condition: condition.into(),
                        rep,
                        position: index,
                        attempt: 1,
                        state: CellState::Pending,
                        entered_at: 0,
                        outcome: None,
                        score: None,
                        summary: CellSummary::default(),
                    });
                }
            }
        }

        let result = self.store.write(move |db| {
            for cell in &cells {
                db.insert_cell(cell)?;
                db.count_new_cell(cell)?;
            }
            Ok(cells)
        });
        result.unwrap()
    }

    /// Writes the first attempt of a cell, with one transcript for each of `blobs`.
    pub fn put_transcripts(&self, run: RunKey, cell_index: u32, blobs: &[&Blob]) {
        let mut attempt = Attempt::new(1, 0, None);
        for blob in blobs {
            attempt
                .add_artifact(&blob.sha, "transcript", blob, 0)
                .unwrap();
        }
        self.store
            .write(move |db| db.put_attempt_by_index(run, cell_index, &attempt))
            .unwrap();
    }

    fn from_directory(directory: TempDir) -> Self {
        let home = Home::open(&directory.path().join("home")).unwrap();
        Self {
            store: Store::open(&home).unwrap(),
            home,
            _directory: directory,
        }
    }
}
