-- A record's figure counts what every cause did to it.
CREATE INDEX harms_by_record_alone ON harms (record_key);
