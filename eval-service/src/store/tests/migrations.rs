use std::{collections::BTreeSet, path::Path};

use dsh_eval_core::error::Error;

use crate::store::{
    Db, Store,
    migrations::{MIGRATIONS, Migration, apply_migrations},
    testing::TestStore,
};

fn read_format(db: &Db) -> u32 {
    db.query_value("PRAGMA user_version", []).unwrap()
}

#[test]
fn format_1_migrates_with_its_references_and_scores() {
    let fixture = TestStore::from_modified_fixture(
        r#"CREATE TABLE cells_before AS SELECT * FROM cells;
           INSERT INTO contents VALUES
               ('name', '[{"path": "a", "blob": {"sha": "1f", "size": 1}, "mode": "plain"}]');"#,
    );
    let format = fixture.store.read(|db| Ok(read_format(db))).unwrap();
    assert_eq!(format as usize, MIGRATIONS.len());

    let referenced = fixture.query_strings("SELECT sha FROM blob_references");
    assert!(referenced.len() > 10);
    assert_eq!(referenced, fixture.search_records_for_hashes());

    let sql = "SELECT id FROM (SELECT * FROM cells_before EXCEPT SELECT * FROM cells)";
    assert_eq!(fixture.query_strings(sql), BTreeSet::new());
}

#[test]
fn damaged_records_retain_their_references() {
    let sql = "SELECT owner || ' ' || sha FROM blob_references";
    let expected = TestStore::from_fixture().query_strings(sql);
    let fixture = TestStore::from_modified_fixture(
        "UPDATE attempts SET record = substr(record, 2);
         UPDATE run_items SET kit = replace(kit, 'sha', 'xxx');
         UPDATE run_specs SET spec = CAST(x'ff' AS TEXT) || spec;
         INSERT INTO contents VALUES ('name', '');",
    );
    assert!(fixture.query_strings(sql).is_superset(&expected));
}

#[test]
fn opening_a_current_home_writes_nothing() {
    let fixture = TestStore::new();
    drop(fixture.store);
    // `data_version` changes whenever another connection commits a change.
    let observer = Db::open(&fixture.home.database_path()).unwrap();
    let read_data_version = || {
        observer
            .query_value::<i64>("PRAGMA data_version", [])
            .unwrap()
    };
    let expected = read_data_version();

    let _store = Store::open(&fixture.home).unwrap();
    assert_eq!(read_data_version(), expected);
}

#[test]
fn newer_format_is_refused() {
    let fixture = TestStore::new();
    let sql = format!("PRAGMA user_version = {}", MIGRATIONS.len() + 1);
    fixture
        .store
        .write(move |db| db.execute_sql(&sql, []))
        .unwrap();
    drop(fixture.store);

    assert_eq!(
        Store::open(&fixture.home).err().unwrap().to_string(),
        "this home was written by a newer dsh-eval: upgrade, or choose another home"
    );
}

#[test]
fn failed_step_rolls_back_the_earlier_steps() {
    let db = Db::open(Path::new(":memory:")).unwrap();
    let migrations = [
        Migration {
            sql: Some("CREATE TABLE example (value)"),
            function: None,
        },
        Migration {
            sql: None,
            function: Some(|_| Err(Error::disk_full())),
        },
    ];

    let error = apply_migrations(&db, &migrations).unwrap_err();
    assert_eq!(error.to_string(), "migrate the store to format 2");
    assert_eq!(read_format(&db), 0);

    // This fails if the table still exists.
    apply_migrations(&db, &migrations[..1]).unwrap();
    assert_eq!(read_format(&db), 1);
}
