use dsh_eval_core::{
    clock::Millis,
    model::{
        job::{Job, JobState},
        key::ExperimentKey,
    },
};

use crate::store::{
    listing::{DraftListGroup, ListQuery, RunListGroup},
    testing::TestStore,
};

const FIRST_PAGE: ListQuery = ListQuery {
    search: "page-",
    before_time: Millis::MAX,
    before_id: "",
    limit: 2,
};

#[test]
fn pages_of_runs_break_ties_by_id_and_omit_unpublished_runs() {
    let fixture = TestStore::from_fixture();
    fixture.begin_run("page-unpublished");
    for id in ["page-b", "page-a", "page-c"] {
        let run = fixture.begin_run(id);
        let job = Job::from(JobState::Paused);
        fixture
            .store
            .write(move |db| db.publish_run(run, ExperimentKey(1), Some(&job)))
            .unwrap();
    }

    let result = fixture.store.read(|db| {
        let mut runs = db.list_runs_in_group(RunListGroup::Waiting, FIRST_PAGE)?;
        let next_page = ListQuery {
            before_time: runs[1].meta.started_at,
            before_id: "page-b",
            ..FIRST_PAGE
        };
        runs.extend(db.list_runs_in_group(RunListGroup::Waiting, next_page)?);
        assert!(
            db.list_runs_in_group(RunListGroup::External, FIRST_PAGE)?
                .is_empty()
        );
        Ok(Vec::from_iter(runs.into_iter().map(|run| run.id)))
    });
    assert_eq!(result.unwrap(), ["page-c", "page-b", "page-a"]);
}

#[test]
fn pages_of_drafts_break_ties_by_id() {
    let fixture = TestStore::from_fixture();
    let result = fixture.store.write(|db| {
        let record = db.get_experiment(ExperimentKey(1))?.record;
        for id in ["page-b", "page-a", "page-c"] {
            db.insert_experiment(id, 5, &record, b"{}", None)?;
        }

        let next_page = ListQuery {
            before_time: 5,
            before_id: "page-b",
            ..FIRST_PAGE
        };
        let mut drafts = db.list_drafts_in_group(DraftListGroup::Active, FIRST_PAGE)?;
        drafts.extend(db.list_drafts_in_group(DraftListGroup::Active, next_page)?);
        drafts.extend(db.list_drafts_after(5, "page-b", 2)?);
        Ok(Vec::from_iter(drafts.into_iter().map(|draft| draft.id)))
    });
    assert_eq!(result.unwrap(), ["page-c", "page-b", "page-a", "page-c"]);
}

#[test]
fn damaged_run_does_not_hide_other_runs() {
    let fixture = TestStore::from_modified_fixture("UPDATE runs SET meta = '{' WHERE number = 2");
    let runs = fixture
        .store
        .read(|db| db.list_runs_before(i64::MAX, 10))
        .unwrap();
    assert_eq!(runs[0].as_ref().unwrap_err().number, 2);
    assert_eq!(runs[1].as_ref().unwrap().number, 1);
}
