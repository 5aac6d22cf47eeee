-- Every flag that any of its pages has, with spaces between. They outlast the pages' text.
ALTER TABLE documents ADD COLUMN flags TEXT NOT NULL DEFAULT '';
