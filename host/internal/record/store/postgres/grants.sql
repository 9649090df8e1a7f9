-- What the signing role may do. It cannot set a volume's generation, so it can
-- begin a log but not put another in its place.
REVOKE ALL ON SCHEMA sealhost FROM PUBLIC, :role;
REVOKE ALL ON ALL TABLES IN SCHEMA sealhost FROM PUBLIC, :role;
REVOKE ALL ON ALL SEQUENCES IN SCHEMA sealhost FROM PUBLIC, :role;
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA sealhost FROM PUBLIC;
GRANT USAGE ON SCHEMA sealhost TO :role;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA sealhost TO :role;
GRANT SELECT ON ALL TABLES IN SCHEMA sealhost TO :role;
GRANT INSERT (log, kind, origin) ON sealhost.volumes TO :role;
GRANT INSERT (volume, size, name, note) ON sealhost.checkpoints TO :role;
GRANT INSERT (identity, keyring, public_key) ON sealhost.keyrings TO :role;
GRANT INSERT ON sealhost.marks, sealhost.stamps TO :role;
GRANT INSERT, UPDATE ON sealhost.derived TO :role;
