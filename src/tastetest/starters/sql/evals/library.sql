-- A made-up library. The model is shown the CREATE statements, with their comments, and none of the rows.
CREATE TABLE books (id INTEGER PRIMARY KEY, title TEXT, author TEXT, year INTEGER, price REAL);
CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE loans (
  book_id INTEGER REFERENCES books,
  member_id INTEGER REFERENCES members,
  borrowed TEXT, -- YYYY-MM-DD
  returned TEXT -- NULL while the book is out
);

INSERT INTO books VALUES
  (1, 'Salt Roads', 'Mira Okafor', 1998, 12.5),
  (2, 'The Glass Orchard', 'Tomas Lind', 2011, 18.0),
  (3, 'Night Ferry', 'Mira Okafor', 2005, 9.99),
  (4, 'A Field of Clocks', 'Hana Sato', 2020, 24.0),
  (5, 'Winter Arithmetic', 'Tomas Lind', 1987, 7.25),
  (6, 'Low Tide', 'Mira Okafor', 2016, 15.75),
  (7, 'Paper Mountains', 'Ravi Menon', 2000, 21.4);
INSERT INTO members VALUES
  (1, 'Ana', 'Leeds'), (2, 'Ben', 'York'), (3, 'Chloe', 'Leeds'), (4, 'Dev', 'Bath'), (5, 'Elin', 'York'),
  (6, 'Femi', 'Leeds');
INSERT INTO loans VALUES
  (1, 1, '2026-01-05', '2026-01-19'),
  (2, 1, '2026-02-10', '2026-03-01'),
  (2, 2, '2026-03-03', '2026-03-10'),
  (3, 3, '2026-03-15', NULL),
  (2, 3, '2026-03-31', '2026-04-20'),
  (4, 1, '2026-04-01', NULL),
  (1, 1, '2026-05-12', '2026-05-14'),
  (6, 5, '2026-05-20', NULL);
